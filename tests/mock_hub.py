"""A Hugging Face hub on loopback, with just enough to upload and download small repositories."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlparse


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.private, self.files, self.requests = {}, {}, {}, []

    def commit(self, repository, files):
        history = self.commits.setdefault(repository, {})
        name = hashlib.sha1(f"{repository} {len(history)}".encode()).hexdigest()
        history[name] = history["main"] = {**history.get("main", {}), **files}
        return name

    def resolve(self, repository, revision):
        files = self.commits[repository][revision or "main"]
        history = self.commits[repository].items()
        return next(name for name, other in history if other is files and name != "main"), files


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        hub, path = self.server, urlparse(self.path).path
        hub.requests.append(path)
        try:
            if match := re.fullmatch(
                r"/api/models/([^/]+/[^/]+)(?:/(revision|tree)/([^/]+))?", path
            ):
                commit, files = hub.resolve(match[1], match[3])
                if match[2] == "tree":
                    entries = ((n, len(c), hashlib.sha1(c).hexdigest()) for n, c in files.items())
                    return self.reply(
                        [{"type": "file", "path": n, "size": s, "oid": o} for n, s, o in entries]
                    )
                siblings = [{"rfilename": name} for name in files]
                facts = {"id": match[1], "sha": commit, "private": hub.private.get(match[1])}
                return self.reply({**facts, "siblings": siblings})
            if match := re.fullmatch(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", path):
                commit, files = hub.resolve(match[1], match[2])
                etag = hashlib.sha1(files[match[3]]).hexdigest()
                return self.reply(files[match[3]], ETag=f'"{etag}"', X_Repo_Commit=commit)
            self.reply(hub.files[path])
        except KeyError:
            self.reply({}, 404, X_Error_Code="RepoNotFound")

    do_HEAD = do_GET

    def do_POST(self):
        hub, path = self.server, urlparse(self.path).path
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if path == "/api/repos/create":
            request = json.loads(body)
            name = f"{request['organization']}/{request['name']}"
            hub.private.setdefault(
                name, request.get("private") or request.get("visibility") == "private"
            )
            hub.commit(name, {})
            return self.reply({"url": f"{hub.url}/{name}"})
        if "/preupload/" in path:
            modes = {"uploadMode": "regular", "shouldIgnore": False}
            return self.reply(
                {"files": [{"path": f["path"], **modes} for f in json.loads(body)["files"]]}
            )
        if match := re.fullmatch(r"/api/models/(.+)/commit/main", path):
            added = [
                line["value"]
                for line in map(json.loads, body.splitlines())
                if line["key"] == "file"
            ]
            name = hub.commit(match[1], {f["path"]: base64.b64decode(f["content"]) for f in added})
            return self.reply(
                {"commitOid": name, "commitUrl": f"{hub.url}/{match[1]}/commit/{name}"}
            )
        self.reply({})  # The check of a card's metadata.


@contextmanager
def serving(monkeypatch, cache):
    """Point this process and its children at a new hub and an empty cache."""
    from huggingface_hub import constants
    from huggingface_hub.hf_api import api

    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        settings = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(cache), "HF_HUB_DISABLE_XET": "1"}
        for name, value in {**settings, "HF_TOKEN": "mock", "KERASGEN_CACHE": str(cache)}.items():
            monkeypatch.setenv(name, value)
        for name, value in settings.items():
            monkeypatch.setattr(constants, name.replace("HF_END", "END"), value)
        template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(api, "endpoint", hub.url)
        try:
            yield hub
        finally:
            hub.shutdown()
