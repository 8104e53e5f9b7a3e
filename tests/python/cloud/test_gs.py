"""gs:// on MinIO, which shares enough of Google's XML API for all but copies, conditions and credentials."""

import json
import random

import pytest


# The client for Google escapes a dot in the name of a bucket, which MinIO does not undo.
@pytest.mark.parametrize("bucket", ["dotless"], indirect=True)
def test_an_open_bucket_is_written_read_listed_and_emptied_without_credentials(fs, bucket, serve):
    grant = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": f"arn:aws:s3:::{bucket.name}*"}
    bucket.s3.put_bucket_policy(Bucket=bucket.name, Policy=json.dumps({"Version": "2012-10-17", "Statement": [grant]}))
    token_requests = []
    metadata = serve(lambda request: token_requests.append(request.path) or request.answer(404))
    fs.env |= dict.fromkeys(["GCE_METADATA_HOST", "GCE_METADATA_IP"], metadata.removeprefix("http://"))
    fs.env |= {"GOOGLE_BASE_URL": bucket.server.endpoint, "GOOGLE_SKIP_SIGNATURE": "true", "HOME": "/nonexistent"}

    folder, content = f"gs://{bucket.name}/folder", random.Random(0).randbytes(20 * 2**20)
    bucket["folder/marked/"] = b""
    fs("put", f"{folder}/a b%20", input=content)
    assert bucket["folder/a b%20"] == fs("cat", f"{folder}/a b%20") == content
    assert fs.lines("ls", "-r", folder) == ["a b%20", "marked/"]
    fs("rm", "-r", folder)
    assert bucket.names() == token_requests == []
