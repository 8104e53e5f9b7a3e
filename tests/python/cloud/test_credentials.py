"""Where the object stores find credentials and certificates. Every service here is a mock."""

import base64
import datetime
import hashlib
import json
import re
import threading
from urllib.parse import parse_qs

import pytest
from sandbox import KEY_ID, SECRET

ROLE = "arn:aws:iam::123456789012:role/reader"


def after(seconds):
    return (datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


def signer_of(request):
    """The access key and the region of a request's signature."""
    return re.search(r"Credential=(.*?)/\d+/(.*?)/", request.headers["Authorization"]).groups()


def list_the_signer(request):
    """Answers as a bucket whose one key says who has asked."""
    name = " ".join([*signer_of(request), request.headers.get("X-Amz-Security-Token", "-")])
    fields = f"<Key>{name}</Key><Size>0</Size><LastModified>2020-01-01T00:00:00Z</LastModified>"
    request.answer(200, f"<ListBucketResult><Contents>{fields}</Contents></ListBucketResult>".encode())


@pytest.fixture
def who(fs, serve):
    """Gives the access key, the region and the session token that a command uses."""
    fs.env["AWS_ENDPOINT_URL"] = serve(list_the_signer)
    return lambda *options, **env: fs.lines("ls", "s3://b", options=options, env=env)[0]


@pytest.fixture
def aws(home):
    (home / ".aws").mkdir()
    return home / ".aws"


def keys(name):
    return f"aws_access_key_id = {name}\naws_secret_access_key = secret\n"


def temporary(name, token="Token", seconds=3600):
    return {"AccessKeyId": name, "SecretAccessKey": "secret", token: "token", "Expiration": after(seconds)}


@pytest.fixture
def sts(fs, serve):
    """Gives keys that are named after what was shown for them."""

    def respond(request):
        form = {name: value for name, [value] in parse_qs(request.read().decode()).items()}
        action, shown = form["Action"], form.get("WebIdentityToken") or signer_of(request)[0]
        if shown == "hunter2" or form["RoleArn"] != ROLE:
            error = f"<Error><Code>AccessDenied</Code><Message>{shown}</Message></Error>"
            return request.answer(403, f"<ErrorResponse>{error}</ErrorResponse>".encode())
        fields = "".join(f"<{k}>{v}</{k}>" for k, v in temporary(f"role-for-{shown}", "SessionToken").items())
        result = f"<{action}Result><Credentials>{fields}</Credentials></{action}Result>"
        request.answer(200, f"<{action}Response>{result}</{action}Response>".encode())

    fs.env["AWS_ENDPOINT_URL_STS"] = serve(respond)


def test_an_option_wins_over_a_variable_and_that_over_a_profile(who, aws):
    (aws / "credentials").write_text(f"[default]\n{keys('usual')}[work]\n{keys('work')}aws_session_token = token\n")
    (aws / "config").write_text("[profile work]\nregion = eu-west-1\ns3 =\n  max_concurrent_requests = 20\n")
    variables = {"AWS_ACCESS_KEY_ID": "variable", "AWS_SECRET_ACCESS_KEY": "secret"}
    assert who() == "usual us-east-1 -"
    assert who(AWS_PROFILE="work", AWS_DEFAULT_PROFILE="default") == "work eu-west-1 token"
    assert who(AWS_PROFILE="work", **variables) == "variable eu-west-1 -"
    assert who("s3.profile=work", AWS_DEFAULT_REGION="eu-north-1", **variables) == "work eu-north-1 token"
    assert who("s3.profile=work", "s3.b.profile=default") == "usual us-east-1 -"


def test_a_profile_saved_on_windows_names_the_endpoint_and_signs_rightly(fs, bucket, tmp_path):
    bucket["x"] = b"found"
    fs.env = {name: value for name, value in fs.env.items() if name not in bucket.server.env}
    texts = {
        "AWS_SHARED_CREDENTIALS_FILE": f"[default]\naws_access_key_id={KEY_ID}\naws_secret_access_key={SECRET}",
        "AWS_CONFIG_FILE": f"[default]\nservices=own\n[services own]\ns3 =\n  endpoint_url = {bucket.server.endpoint}",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
        fs.env[name] = str(tmp_path / name)
    assert fs("cat", f"{bucket.uri}/x") == b"found"


@pytest.mark.parametrize(
    ("contents", "code", "cause"),
    [
        (b"[other]\n", "INVALID_ARGUMENT", "the profile 'work' of"),
        (b"[work]\nhunter2\n", "INVALID_ARGUMENT", "credentials: line 2"),
        ("[work]".encode("utf-16"), "INVALID_ARGUMENT", "UTF-8"),
        (b"[work]\naws_access_key_id = hunter2\n", "UNAUTHENTICATED", "aws_secret_access_key"),
        (b"[work]\nlogin_session = arn\n", "UNAUTHENTICATED", "export-credentials"),
        (b"[work]\ncredential_process = echo locked >&2; false\n", "UNAUTHENTICATED", "locked"),
        (b"[work]\ncredential_process = echo hunter2\n", "UNAUTHENTICATED", "could not parse"),
        (b"[work]\ncredential_process = sleep 5\n", "DEADLINE_EXCEEDED", "it gave none"),
    ],
)
def test_a_faulty_profile_is_named_and_no_other_identity_is_tried(fs, who, aws, serve, contents, code, cause):
    (aws / "credentials").write_bytes(contents)
    asked = []
    env = {"AWS_PROFILE": "work", "AWS_EC2_METADATA_SERVICE_ENDPOINT": serve(asked.append)}
    errors = fs.fails(code, "ls", "s3://b", env=env, options=["s3.timeout=1s"] * (code == "DEADLINE_EXCEEDED"))
    assert cause in errors
    assert "hunter2" not in errors
    assert asked == []


@pytest.mark.parametrize(("seconds", "is_renewed"), [(3600, False), (0, True)])
def test_a_credential_process_runs_again_only_once_its_keys_expire(fs, bucket, aws, seconds, is_renewed):
    del fs.env["AWS_ACCESS_KEY_ID"], fs.env["AWS_SECRET_ACCESS_KEY"]
    output = {"Version": 1, "AccessKeyId": KEY_ID, "SecretAccessKey": SECRET, "Expiration": after(seconds)}
    (aws / "my keys").write_text(json.dumps(output))
    (aws / "config").write_text(f'[default]\ncredential_process = tee -a {aws}/runs < "{aws}/my keys"\n')
    fs("put", f"{bucket.uri}/x", input=b"new")
    assert bucket["x"] == b"new"
    assert ((aws / "runs").read_text().count("Version") > 1) == is_renewed


def test_a_role_is_assumed_with_the_keys_of_another_profile(who, aws, sts):
    (aws / "config").write_text(f"[default]\nrole_arn = {ROLE}\nsource_profile = base\n[profile base]\n{keys('base')}")
    assert who() == "role-for-base us-east-1 token"


def test_a_web_identity_is_exchanged_and_a_refusal_does_not_repeat_it(fs, who, aws, sts):
    (aws / "token").write_text("identity")
    variables = {"AWS_WEB_IDENTITY_TOKEN_FILE": str(aws / "token"), "AWS_ROLE_ARN": ROLE}
    (aws / "config").write_text(f"[profile pod]\nrole_arn = {ROLE}\nweb_identity_token_file = {aws}/token\n")
    assert who(**variables) == who(AWS_PROFILE="pod") == "role-for-identity us-east-1 token"
    (aws / "token").write_text("hunter2")
    errors = fs.fails("UNAUTHENTICATED", "ls", "s3://b", env=variables)
    assert "AccessDenied" in errors
    assert "hunter2" not in errors


@pytest.mark.parametrize("session", ["work", "https://start.example"], ids=["session", "legacy"])
def test_a_single_sign_on_uses_the_token_of_the_latest_login(fs, who, aws, serve, session):
    def portal(request):
        given = {"accessKeyId": request.headers["X-Amz-Sso_bearer_token"], "secretAccessKey": "secret"}
        given |= {"sessionToken": "token", "expiration": 4_000_000_000_000}
        request.answer(200, json.dumps({"roleCredentials": given}).encode())

    fs.env["AWS_ENDPOINT_URL_SSO"] = serve(portal)
    start = "sso_start_url = https://start.example\nsso_region = eu-west-1\n"
    start = f"sso_session = work\n[sso-session work]\n{start}" if session == "work" else start
    (aws / "config").write_text(f"[default]\nsso_account_id = 123456789012\nsso_role_name = reader\n{start}")
    assert "aws sso login" in fs.fails("UNAUTHENTICATED", "ls", "s3://b")
    cached = aws / "sso/cache" / f"{hashlib.sha1(session.encode()).hexdigest()}.json"
    cached.parent.mkdir(parents=True)
    cached.write_text(json.dumps({"accessToken": "login", "expiresAt": after(3600)}))
    assert who() == "login us-east-1 token"


def test_a_machine_and_a_container_ask_their_own_service_and_not_through_a_proxy(fs, who, serve):
    def service(request):
        asked.append(request.path)
        if request.command == "PUT":
            return request.answer(200, b"session", X_Aws_Ec2_Metadata_Token_Ttl_Seconds=3600)
        name = request.path.rpartition("/")[2]
        request.answer(200, json.dumps(temporary(name) | {"Code": "Success"}).encode() if name else b"machine")

    asked, url = [], serve(service)
    fs.env |= {"AWS_EC2_METADATA_SERVICE_ENDPOINT": url, "HTTP_PROXY": fs.env["AWS_ENDPOINT_URL"]}
    assert "AWS_EC2_METADATA_DISABLED" in fs.fails(
        "UNAUTHENTICATED", "ls", "s3://b", env={"AWS_EC2_METADATA_DISABLED": "true"}
    )
    assert asked == []
    unset = dict.fromkeys(["AWS_PROFILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_FULL_URI"], "")
    assert who() == who(**unset) == "machine us-east-1 token"
    assert who(AWS_CONTAINER_CREDENTIALS_FULL_URI=f"{url}/container") == "container us-east-1 token"


@pytest.mark.parametrize(
    ("scheme", "place"),
    [("s3", ".aws/credentials"), ("gs", "GOOGLE_APPLICATION_CREDENTIALS"), ("az", "AZURE_STORAGE_CONNECTION_STRING")],
)
def test_without_credentials_it_asks_briefly_and_says_where_it_looked(fs, serve, scheme, place):
    asked, end = [], threading.Event()
    options = [f"{scheme}.endpoint={serve(asked.append)}", "az.account_name=fake"]
    errors = fs.fails("UNAUTHENTICATED", "stat", f"{scheme}://b/x", options=options)
    assert all(text in errors for text in [place, "metadata service", "HTTP 404", "skip_signature"])

    silent = serve(lambda request: asked.append(request.path) or end.wait(60))
    env = dict.fromkeys(["AWS_EC2_METADATA_SERVICE_ENDPOINT", "AZURE_MSI_ENDPOINT"], silent)
    env |= dict.fromkeys(["GCE_METADATA_HOST", "GCE_METADATA_IP"], silent.removeprefix("http://"))
    assert "silent for 3s" in fs.fails("UNAUTHENTICATED", "stat", f"{scheme}://b/x", options=options, env=env)
    end.set()
    assert len(asked) == (2 if scheme == "gs" else 1)


@pytest.mark.parametrize("kind", ["CA:TRUE", "CA:FALSE"])
def test_a_ca_bundle_is_trusted_for_its_own_names_and_in_place_of_the_systems(fs, aws, serve, certify, kind):
    (tls, bundle), (misnamed, other) = certify(f"basicConstraints={kind}"), certify(name="DNS:other.example")
    (aws / "config").write_text(f"[default]\n{keys('key')}[profile own]\n{keys('key')}ca_bundle = {bundle}\n")
    fs.env["AWS_ENDPOINT_URL"] = serve(list_the_signer, tls)
    assert fs("ls", "s3://b", env={"AWS_CA_BUNDLE": bundle}) == fs("ls", "s3://b", env={"AWS_PROFILE": "own"}) != b""
    assert fs("ls", "s3://b", options=["s3.allow_invalid_certificates=true"])
    for env in [
        {},
        {"AWS_CA_BUNDLE": other, "SSL_CERT_FILE": bundle},
        {"AWS_CA_BUNDLE": other, "AWS_ENDPOINT_URL": serve(list_the_signer, misnamed)},
    ]:
        assert "certificate" in fs.fails("FAILED_PRECONDITION", "ls", "s3://b", env=env)
    for path in [aws / "missing", aws / "config"]:
        assert f"bad CA bundle '{path}'" in fs.fails(
            "INVALID_ARGUMENT", "ls", "s3://b", env={"AWS_CA_BUNDLE": str(path)}
        )


def test_a_connection_string_gives_azure_its_endpoint_and_credentials(fs, serve):
    def respond(request):
        seen.append(f"{request.path} {request.headers['Authorization']}")
        request.answer(200, b"<EnumerationResults><Blobs/></EnumerationResults>")

    def shown(text, *options):
        fs("ls", "az://c", options=options, env={"AZURE_STORAGE_CONNECTION_STRING": text})
        return seen[-1]

    seen, key = [], base64.b64encode(b"fake").decode()
    endpoint = f"BlobEndpoint={serve(respond)}/account"
    with_key = f"DefaultEndpointsProtocol=http;AccountName=account;AccountKey={key};{endpoint};"
    assert re.match(r"/account/c\?.* SharedKey account:", shown(with_key))
    assert re.search(r"sig=a.* None", shown(f"{endpoint};SharedAccessSignature=sv=1&sig=a"))
    assert re.search(r"sig=b.* None", shown(with_key, "az.sas_token=sig=b"))
    assert "SharedKey account:" in shown("AccountName=other", f"az.connection_string={with_key}")
    for text in ["hunter2", "AccountKey=hunter2", f"AccountName=a;AccountKey=hunter2!;{endpoint}"]:
        assert "hunter2" not in fs.fails("INVALID_ARGUMENT", "ls", "az://c", options=[f"az.connection_string={text}"])
