"""Loopback servers: one for plain files, and a stand-in for the Hub."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_standin"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, content, status=200, **headers):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {
            "Content_Length": len(body),
            "ETag": f'"{hashlib.sha1(body).hexdigest()}"',
            **headers,
        }.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_HEAD(self):
        self.do_GET()


@contextmanager
def serve(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def serve_files(files):
    class Files(Handler):
        def do_GET(self):
            self.reply(files.get(self.path, b""), 200 if self.path in files else 404)

    return serve(Files)


class Repository:
    def __init__(self, private):
        self.private, self.commits = private, {"0" * 40: {}}

    def at(self, revision="main"):
        sha = list(self.commits)[-1] if revision == "main" else revision
        return sha, self.commits[sha]


def serve_hub(repositories):
    """The owner `locked` refuses everyone, and `flaky` drops the connection."""

    class Hub(Handler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            address = f"http://127.0.0.1:{self.server.server_port}"
            if self.path == "/api/validate-yaml":
                return self.reply({})
            if self.headers["Authorization"] != f"Bearer {TOKEN}":
                return self.reply({"error": "Invalid token"}, 401)
            if self.path == "/api/repos/create":
                request = json.loads(body)
                if request["organization"] == "flaky":
                    return None
                if request["organization"] == "locked":
                    return self.reply({"error": "No rights here"}, 403)
                name = f"{request['organization']}/{request['name']}"
                repositories.setdefault(
                    name, Repository(request.get("private") or request.get("visibility") == "private")
                )
                return self.reply({"url": f"{address}/{name}"})
            name, action = re.match(r"/api/models/([^/]+/[^/]+)/(\w+)", self.path).groups()
            if action == "preupload":
                files = json.loads(body)["files"]
                return self.reply(
                    {"files": [{"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in files]}
                )
            added = [line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"]
            sha, repository = hashlib.sha1(body).hexdigest(), repositories[name]
            repository.commits[sha] = repository.at()[1] | {f["path"]: base64.b64decode(f["content"]) for f in added}
            return self.reply({"commitUrl": f"{address}/{name}/commit/{sha}", "commitOid": sha})

        def do_GET(self):
            pattern = r"(?:/api/models)?/([^/]+/[^/]+)(?:/(revision|tree|resolve)/([^/]+)/?(.*))?"
            match = re.fullmatch(pattern, unquote(urlsplit(self.path).path))
            if not match or match[1] not in repositories:
                return self.reply({"error": "Not found"}, 404, X_Error_Code="RepoNotFound")
            name, action, revision, path = match.groups()
            sha, files = repositories[name].at(revision or "main")
            if action == "tree":
                found = [f for f in files if f.startswith(path)]
                return self.reply([{"type": "file", "path": f, "size": len(files[f]), "oid": sha} for f in found])
            if action != "resolve":
                siblings = [{"rfilename": file} for file in files]
                return self.reply(
                    {"id": name, "sha": sha, "private": repositories[name].private, "siblings": siblings, "tags": []}
                )
            if path not in files:
                return self.reply(b"", 404, X_Error_Code="EntryNotFound", X_Repo_Commit=sha)
            return self.reply(files[path], X_Repo_Commit=sha)

    return serve(Hub)
