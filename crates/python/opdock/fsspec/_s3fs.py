"""s3fs's `storage_options` as options of the cloud plugin.

What only tunes s3fs is dropped. What would change a result, and has no counterpart, is refused.
"""

import base64
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlencode

from opdock.errors import InvalidArgumentError

Options = dict[str, Any]
# The plugin's name for an option, a function that gives its options, or None for one that is dropped.
Rule = str | Callable[[Any], Options] | None

_DEFAULT_BLOCK_SIZE = 50 << 20


def _translate(rules: Mapping[str, Rule], given: Mapping[str, Any]) -> Options:
    """Later rules win."""
    options: Options = {}
    for name, rule in rules.items():
        if rule is not None and given.get(name) not in (None, ""):
            options |= {rule: given[name]} if isinstance(rule, str) else rule(given[name])
    return options


def _group(group: str, rules: Mapping[str, Rule]) -> Rule:
    def translate(given: Any) -> Options:
        if not isinstance(given, Mapping):
            raise InvalidArgumentError(f"the option '{group}' has to be a dict, but is {type(given).__name__}")
        if unknown := sorted(name for name, value in given.items() if name not in rules and value is not None):
            raise InvalidArgumentError(f"'{unknown[0]}' is not supported in {group}; these are: {', '.join(rules)}")
        return _translate(rules, given)

    return translate


def _verify(value: Any) -> Options:
    return {"allow_invalid_certificates": not value} if isinstance(value, bool) else {"ca_bundle": value}


def _signature_version(value: Any) -> Options:
    if type(value).__name__ == "UNSIGNED":
        return {"skip_signature": True}
    # Every server that takes the older version, "s3", takes version 4 too.
    return {}


def _customer_key(key: str | bytes) -> Options:
    text = base64.b64encode(key.encode() if isinstance(key, str) else key).decode()
    return {"server_side_encryption": "sse-c", "sse_customer_key_base64": text}


def _refuse_versions(wanted: Any) -> Options:
    if wanted:
        raise InvalidArgumentError("version_aware and version_id are not supported: only the latest version is read")
    return {}


_CLIENT: dict[str, Rule] = {
    "aws_access_key_id": "access_key_id",
    "aws_secret_access_key": "secret_access_key",
    "aws_session_token": "session_token",
    "endpoint_url": "endpoint",
    "region_name": "region",
    "verify": _verify,
    **dict.fromkeys(["api_version", "use_ssl"]),
}

_RETRIES: dict[str, Rule] = {
    "max_attempts": "retries",
    "total_max_attempts": lambda count: {"retries": count - 1},
    "mode": None,
}

_CONFIG: dict[str, Rule] = {
    "read_timeout": lambda seconds: {"timeout": f"{round(seconds * 1000)}ms"},
    "region_name": "region",
    "retries": _group("retries", _RETRIES),
    "s3": _group("s3", {"addressing_style": "addressing_style", "payload_signing_enabled": None}),
    "signature_version": _signature_version,
    **dict.fromkeys(["connect_timeout", "max_pool_connections", "parameter_validation", "tcp_keepalive"]),
    **dict.fromkeys(["request_checksum_calculation", "response_checksum_validation", "user_agent", "user_agent_extra"]),
}

_OBJECT: dict[str, Rule] = {
    "ACL": "acl",
    "BucketKeyEnabled": "sse_bucket_key_enabled",
    "CacheControl": "cache_control",
    "ChecksumAlgorithm": "checksum_algorithm",
    "ContentDisposition": "content_disposition",
    "ContentEncoding": "content_encoding",
    "ContentLanguage": "content_language",
    "ContentType": "content_type",
    "Metadata": lambda metadata: {"metadata": urlencode(metadata)},
    "RequestPayer": lambda _: {"request_payer": True},
    "SSECustomerAlgorithm": None,
    "SSECustomerKey": _customer_key,
    "SSEKMSKeyId": "sse_kms_key_id",
    "ServerSideEncryption": "server_side_encryption",
    "StorageClass": "storage_class",
    "Tagging": "tagging",
}

_FILESYSTEM: dict[str, Rule] = {
    "config_kwargs": _group("config_kwargs", _CONFIG),
    "client_kwargs": _group("client_kwargs", _CLIENT),
    "s3_additional_kwargs": _group("s3_additional_kwargs", _OBJECT),
    "username": "access_key_id",
    "password": "secret_access_key",
    "key": "access_key_id",
    "secret": "secret_access_key",
    "token": "session_token",
    "endpoint_url": "endpoint",
    "region_name": "region",
    "requester_pays": "request_payer",
    "version_aware": _refuse_versions,
    **dict.fromkeys(["cache_regions", "default_block_size", "default_cache_type", "default_fill_cache"]),
    **dict.fromkeys(["fixed_upload_size", "local_expiry_check", "max_concurrency", "use_ssl"]),
}

_CALL: dict[str, Rule] = {
    "s3_additional_kwargs": _FILESYSTEM["s3_additional_kwargs"],
    **_OBJECT,
    "acl": lambda acl: {"acl": acl} if acl else {},
    "version_id": _refuse_versions,
}


def of_filesystem(given: Mapping[str, Any]) -> Options:
    """The plugin's own options pass through."""
    options = _translate(_FILESYSTEM, given)
    if given.get("fixed_upload_size"):
        options["part_size"] = given.get("default_block_size") or _DEFAULT_BLOCK_SIZE
    return options | {name: value for name, value in given.items() if name not in _FILESYSTEM}


def of_call(given: Mapping[str, Any]) -> Options:
    """What the keyword arguments of `open`, `pipe` or `put` say of the objects that they write."""
    return _translate(_CALL, given)
