"""Tensor files behind signed web addresses, and on S3 under several writers."""

import io
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest


@pytest.fixture
def run(opdock, fs):
    return lambda *args, **options: opdock("run", *args, env=fs.env, **options)


@pytest.mark.parametrize(("file", "member"), [("x.npy", ""), ("x.npz", "#w"), ("x.safetensors", "#w")])
def test_a_presigned_url_reads_and_no_error_repeats_its_signature(run, bucket, file, member):
    run("Identity", "[2.5]", "--output", f"{bucket.uri}/{file}{member}")
    url = bucket.s3.generate_presigned_url("get_object", {"Bucket": bucket.name, "Key": file})
    assert "[-2.5]" in run("Neg", url + member).stdout
    for wrong in [f"{url}#absent", url.replace("/x.", "/y.") + member, url.replace("?", "#w?")]:
        message = run("Neg", wrong, check=False).stderr
        assert "?***" in message
        assert "Signature=" not in message


def test_the_shards_of_a_model_get_the_token_of_its_index(run, serve, tmp_path):
    run("Identity", "[2.5]", "--output", f"{tmp_path}/1.safetensors#w")
    files = {
        "/m/model.safetensors.index.json?token=a/b": json.dumps({"weight_map": {"w": "1.safetensors"}}).encode(),
        "/m/1.safetensors?token=a/b": (tmp_path / "1.safetensors").read_bytes(),
    }
    url = serve(lambda request: request.answer(200, files[request.path]))
    assert "[-2.5]" in run("Neg", f"{url}/m/model.safetensors.index.json?token=a/b#w").stdout


def test_writers_of_different_members_at_once_lose_none(run, bucket):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: run("Identity", number, "--output", f"{bucket.uri}/a.npz#{number}"), "01234567"))
    assert dict(np.load(io.BytesIO(bucket["a.npz"]))) == {str(number): number for number in range(8)}
