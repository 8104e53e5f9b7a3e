"""MinIO behind 15 ms, beside s3fs, obstore and pyarrow, with the requests counted. It runs in a network namespace."""

import os
import sys
from pathlib import Path

import cloud
from harness import Setting, heading

LATENCY = 0.015
MIB = 2**20


def run(setting: Setting) -> None:
    setting.rerun_in_sandbox(__file__, python=os.environ["OPDOCK_STORES_PYTHON"])


def run_in_sandbox(setting: Setting) -> None:
    from distant_workloads import Workloads
    from tests.python.cloud.distance import Proxy
    from tests.python.cloud.sandbox import Minio

    server = Minio(setting.scratch)
    proxy = Proxy(server.address, LATENCY, setting.scratch)
    try:
        server.client().create_bucket(Bucket="bench")
        server.env["AWS_ENDPOINT_URL"] = server.endpoint = proxy.endpoint
        os.environ.update(server.env, AWS_REGION="us-east-1")
        workloads = Workloads(setting, proxy)
        heading("Many small requests to S3 (MinIO behind 15 ms)")
        for workload in [workloads.upload, workloads.download, workloads.cat, workloads.ranges]:
            workload()
        heading("Parquet and zarr on S3 (MinIO behind 15 ms)")
        workloads.parquet()
        workloads.zarr()
        heading("1 GiB on S3 (MinIO behind 15 ms): all of `opdock fs cp`, beside a boto3 client that is ready")
        cloud.transfer_a_gibibyte(setting, server, memory_limit=256 * MIB)
    finally:
        proxy.kill()
        server.kill()


if __name__ == "__main__":
    run_in_sandbox(Setting(*map(Path, sys.argv[1:])))
