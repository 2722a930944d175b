"""A copy of the catalogue in which every address is on a loopback server."""

import hashlib
import shutil
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import urlsplit

import pytest
import yaml

from pointdet import catalogue
from pointdet.settings import read_yaml


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        makers = self.server.makers
        makers.requests.append(self.path)
        # As on Hugging Face, a file's address leads on to where it is stored.
        if not self.path.startswith("/stored/"):
            self.send_response(302)
            self.send_header("Location", f"/stored{self.path}")
            self.end_headers()
        elif (content := makers.files.get(self.path.removeprefix("/stored"))) is None:
            self.send_error(404)
        else:
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(makers.tamper(content))

    def log_message(self, *_):
        pass


class Makers:
    def __init__(self, folder, port):
        self.folder, self.files, self.requests = folder, {}, []
        self.tamper = lambda content: content
        self.entries = read_yaml(folder / "entries.yaml")
        self.move_to(port)

    def move_to(self, port):
        for entry in self.entries.values():
            for download in entry.get("downloads", ()):
                download["url"] = f"http://127.0.0.1:{port}{urlsplit(download['url']).path}"
        self._save()

    def publish(self, name, *paths, keep_hash=()):
        """Serves `paths` as the model's downloads, and pins them unless in `keep_hash`."""
        for download, path in zip(self.entries[name]["downloads"], paths, strict=True):
            self.files[urlsplit(download["url"]).path] = content = path.read_bytes()
            if path not in keep_hash:
                download["sha256"] = hashlib.sha256(content).hexdigest()[: len(download["sha256"])]
        self._save()

    def _save(self):
        text = yaml.safe_dump(self.entries).replace("sha256: ", "sha256: !!str ")
        (self.folder / "entries.yaml").write_text(text)


@pytest.fixture
def makers(tmp_path, monkeypatch):
    folder = shutil.copytree(catalogue.CATALOGUE, tmp_path / "catalogue")
    monkeypatch.setattr(catalogue, "CATALOGUE", folder)
    monkeypatch.setenv("POINTDET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.makers = Makers(folder, server.server_port)
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.makers
        server.shutdown()
