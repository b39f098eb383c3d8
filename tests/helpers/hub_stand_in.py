"""As much of the Hub as pushing and loading need, on loopback."""

import base64
import hashlib
import json
import re
import threading
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs, unquote

import yaml

COMMIT = "1" * 40
OWNER = "someone"
LICENSES = ("unknown", "other", "mit", "cc-by-4.0", "cc-by-nc-4.0", "cc-by-sa-3.0")


def card_errors(card):
    metadata = yaml.safe_load(card.split("---\n")[1])
    errors = [] if metadata.get("license", "other") in LICENSES else [f'"license" must be one of {LICENSES}']
    for result in (result for model in metadata.get("model-index", []) for result in model["results"]):
        if not re.fullmatch(r"([\w-]+/)?[\w.-]+", result["dataset"]["type"], re.ASCII):
            errors.append('"dataset.type" fails to match the required pattern')
    return errors


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.private, self.blobs, self.fault = {}, {}, {}, None
        self.commits = 0
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def entries(self, repo):
        files = self.files.get(repo, {})
        folders = sorted({name.rpartition("/")[0] for name in files} - {""})
        return [
            *({"type": "directory", "path": name, "oid": COMMIT} for name in folders),
            *({"type": "file", "path": name, "size": len(content), "oid": COMMIT} for name, content in files.items()),
        ]


class XetStorage:
    """In the place of hf_xet's session, which would talk to a storage service of its own."""

    def __init__(self, hub):
        self.hub = hub
        self.files = 0

    def new_upload_commit(self, **_):
        return nullcontext(self)

    def start_upload_file(self, path, **_):
        if self.hub.fault == "storage":
            raise RuntimeError("the storage service is down")
        content = Path(path).read_bytes()
        digest = hashlib.sha256(content).hexdigest()
        self.hub.blobs[digest] = content
        self.files += 1
        return SimpleNamespace(result=lambda: SimpleNamespace(xet_info=SimpleNamespace(sha256=digest)))


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, content, status=200, **headers):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def do_PUT(self):
        self.server.blobs[self.path.split("/")[-1]] = self.body()
        self.reply({})

    def do_POST(self):
        hub, body, path = self.server, self.body(), self.path.split("?")[0]
        if hub.fault == "refuse":
            self.reply({"error": "Forbidden"}, 403)
        elif path == "/api/repos/create":
            asked = json.loads(body)
            repo = f"{asked['organization'] or OWNER}/{asked['name']}"
            hub.private.setdefault(repo, asked.get("private") or asked.get("visibility") == "private")
            self.reply({"url": f"{hub.url}/{'datasets/' * (asked.get('type') == 'dataset')}{repo}"})
        elif path == "/api/validate-yaml":
            errors = card_errors(json.loads(body)["content"])
            self.reply({"errors": [{"message": message} for message in errors]}, 400 if errors else 200)
        elif asked := re.fullmatch(r"/api/\w+/(.+)/paths-info/\w+", path):
            self.reply([entry for entry in hub.entries(asked[1]) if entry["path"] in parse_qs(body.decode())["paths"]])
        elif "/preupload/" in path:
            modes = [(f["path"], f["path"].endswith((".safetensors", ".parquet"))) for f in json.loads(body)["files"]]
            self.reply(
                {
                    "files": [
                        {"path": p, "uploadMode": "lfs" if big else "regular", "shouldIgnore": False}
                        for p, big in modes
                    ]
                }
            )
        elif path.endswith("/objects/batch"):
            objects = json.loads(body)["objects"]
            self.reply(
                {"objects": [{**o, "actions": {"upload": {"href": f"{hub.url}/blobs/{o['oid']}"}}} for o in objects]}
            )
        elif commit := re.fullmatch(r"/api/\w+/(.+)/commit/main", path):
            if hub.fault == "drop":
                return
            hub.commits += 1
            for entry in map(json.loads, body.splitlines()):
                value = entry["value"]
                if entry["key"] == "deletedFile":
                    del hub.files[commit[1]][value["path"]]
                elif "path" in value:
                    content = hub.blobs[value["oid"]] if "oid" in value else base64.b64decode(value["content"])
                    hub.files.setdefault(commit[1], {})[value["path"]] = content
            self.reply({"commitUrl": f"{hub.url}/{commit[1]}/commit/{COMMIT}", "commitOid": COMMIT})
        else:
            self.reply({})

    def do_GET(self):
        hub, path = self.server, unquote(self.path.split("?")[0])
        info = re.match(r"/api/\w+/([^/]+/[^/]+)(/tree/\w+/?(.*))?", path)
        file = re.fullmatch(r"(?:/datasets)?/(.+)/resolve/\w+/(.+)", path)
        if path == "/api/whoami-v2":
            self.reply({"name": OWNER})
        elif info and info[1] in hub.private:
            names = list(hub.files.get(info[1], {}))
            listing = [entry for entry in hub.entries(info[1]) if entry["path"].startswith(info[3] or "")]
            facts = {
                "id": info[1],
                "sha": COMMIT,
                "private": hub.private[info[1]],
                "siblings": [{"rfilename": n} for n in names],
            }
            self.reply(listing if info[2] else facts)
        elif info:
            self.reply({}, 404, X_Error_Code="RepoNotFound")
        elif file and (content := hub.files.get(file[1], {}).get(file[2])) is not None:
            self.reply(content, ETag=hashlib.sha256(content).hexdigest(), X_Repo_Commit=COMMIT)
        else:
            self.reply({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=COMMIT)

    do_HEAD = do_GET
