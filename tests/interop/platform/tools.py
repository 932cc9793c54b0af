"""Ways to reach lakedeck and the servers."""

import base64
import email.utils
import hmac
import json
import os
import socket
import subprocess
import time
import urllib.request
import uuid
from pathlib import Path

ENGINES = Path(__file__).parent.parent / "engines"
TRINO = "http://127.0.0.1:8080/v1/statement"
AZURE = {
    "AZURE_STORAGE_ENDPOINT": "http://127.0.0.1:10100/lakedeck",
    "AZURE_STORAGE_ACCOUNT_KEY": base64.b64encode(b"lakedeck-secret").decode(),
}
NO_LOGIN = {"disable_oauth": True, "client_email": "", "private_key": "", "private_key_id": ""}
GOOGLE = {"GOOGLE_BASE_URL": "http://127.0.0.1:4443", "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(NO_LOGIN)}


def unique(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:8]}"


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def attempt(*args, **variables):
    line = [os.environ["LAKEDECK"], *map(str, args), "--format", "jsonl", "-o", "lakedeck.write.watch.ms=0"]
    return subprocess.run(line, capture_output=True, text=True, check=False, env=os.environ | variables, timeout=600)


def lakedeck(*args, **variables):
    done = attempt(*args, **variables)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def rows(table, query, **variables):
    return sorted((tuple(row.values()) for row in lakedeck("sql", table, "-c", query, **variables)), key=str)


def fails(status, words, *args, **variables):
    done = attempt(*args, **variables)
    assert done.returncode == status and all(word in done.stderr for word in words), done.stderr
    return done.stderr


def s3_request(method, path, body=b""):
    signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "-u", "lakedeck:lakedeck-secret"]
    headers = ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "-H", "Content-Type: application/octet-stream"]
    line = ["curl", "-sf", "-X", method, *signing, *headers, "--data-binary", "@-", f"http://127.0.0.1:8333{path}"]
    return subprocess.run(line, input=body, capture_output=True, check=True)


def create_container():
    name, headers = uuid.uuid4().hex, {"x-ms-date": email.utils.formatdate(usegmt=True), "x-ms-version": "2021-08-06"}
    lines = ["PUT", *[""] * 11, *map(":".join, headers.items()), f"/lakedeck/lakedeck/{name}", "restype:container"]
    signature = base64.b64encode(hmac.digest(b"lakedeck-secret", "\n".join(lines).encode(), "sha256")).decode()
    url = f"{AZURE['AZURE_STORAGE_ENDPOINT']}/{name}?restype=container"
    headers["Authorization"] = f"SharedKey lakedeck:{signature}"
    urllib.request.urlopen(urllib.request.Request(url, headers=headers, method="PUT"))
    return name


def trino_rows(query, tries=60):
    request, found = urllib.request.Request(TRINO, query.encode(), {"X-Trino-User": "lakedeck"}), []
    while request:
        answer = json.load(urllib.request.urlopen(request))
        # A new server takes queries before it has announced itself as a worker.
        if answer.get("error", {}).get("errorName") == "NO_NODES_AVAILABLE" and tries:
            time.sleep(1)
            return trino_rows(query, tries - 1)
        assert "error" not in answer, answer["error"]["message"]
        request, found = answer.get("nextUri"), found + answer.get("data", [])
    return found


def flink(folder, script, release="0.14.0"):
    """The rows that the script's queries give."""
    (folder / "script.sql").write_text(script)
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "SPARK"))}
    line = [ENGINES / "flink.sh", folder / "script.sql"]
    done = subprocess.run(line, capture_output=True, text=True, env=variables | {"HUDI_FLINK": release}, timeout=900)
    assert done.returncode == 0, done.stderr[-4000:]
    return sorted(tuple(json.loads(line[3:])) for line in done.stdout.splitlines() if line.startswith("+"))
