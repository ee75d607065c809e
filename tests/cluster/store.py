"""SeaweedFS as the cluster's S3 server."""

import contextlib
import json
import threading
from pathlib import Path

import boto3
import botocore.config
import botocore.exceptions

from tests.cluster.gateway import Gateway
from tests.cluster.network import ADDRESSES, SOFTWARE, wait_until

BUCKET = "data"
_PORT = 8333
_KEY, _SECRET = "tester", "only-for-this-test"

SETTINGS = {
    "AWS_ENDPOINT_URL": f"http://{ADDRESSES['gateway']}:{_PORT}",
    "AWS_ACCESS_KEY_ID": _KEY,
    "AWS_SECRET_ACCESS_KEY": _SECRET,
    "AWS_DEFAULT_REGION": "us-east-1",
}
"""The environment with which a node reaches the store, through the gateway."""


@contextlib.contextmanager
def serving(node):
    user = {"name": _KEY, "credentials": [{"accessKey": _KEY, "secretKey": _SECRET}]}
    (node.disk / "s3.json").write_text(json.dumps({"identities": [user | {"actions": ["Admin"]}]}))
    command = [
        *(f"{SOFTWARE}/seaweedfs/bin/weed", "server", "-dir=/tmp", f"-ip={node.address}"),
        *("-s3", f"-s3.port={_PORT}", "-s3.config=/tmp/s3.json", "-master.telemetry=false"),
        *("-master.volumeSizeLimitMB=1024", "-volume.max=100", "-volume.minFreeSpace=0"),
    ]
    server = node.start("seaweedfs", command)
    with Gateway(_PORT) as gateway:
        threading.Thread(target=gateway.serve_forever, daemon=True).start()
        try:
            store = Store(node, gateway)
            wait_until(lambda: server.poll() is not None or store.is_ready(), "the store is up")
            assert server.poll() is None, (node.disk / "logs" / "seaweedfs.log").read_text()
            yield store
        finally:
            gateway.shutdown()
            node.halt()
            server.wait()


class Store:
    """Reads and writes the one bucket past the gateway, which so counts only what the nodes do."""

    def __init__(self, node, gateway):
        self.gateway = gateway
        self._client = boto3.Session(_KEY, _SECRET, region_name="us-east-1").client(
            "s3",
            endpoint_url=f"http://{node.address}:{_PORT}",
            config=botocore.config.Config(proxies={}, retries={"total_max_attempts": 1}),
        )

    def is_ready(self):
        with contextlib.suppress(
            botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError
        ):
            if not self._client.list_buckets()["Buckets"]:
                self._client.create_bucket(Bucket=BUCKET)
            return self._client.put_object(Bucket=BUCKET, Key="ready", Body=b"ready")

    def upload(self, folder, prefix):
        for path in filter(Path.is_file, folder.rglob("*")):
            self._client.upload_file(str(path), BUCKET, f"{prefix}/{path.relative_to(folder)}")
        return f"s3://{BUCKET}/{prefix}"

    def names(self, prefix):
        paginator = self._client.get_paginator("list_objects_v2")
        pages = paginator.paginate(Bucket=BUCKET, Prefix=f"{prefix}/")
        keys = (item["Key"] for page in pages for item in page.get("Contents", ()))
        return {key.removeprefix(f"{prefix}/") for key in keys if not key.endswith("/")}

    def read(self, key):
        return self._client.get_object(Bucket=BUCKET, Key=key)["Body"].read()

    def bytes_read(self, prefix):
        return self.gateway.bytes_read(f"/{BUCKET}/{prefix}/")
