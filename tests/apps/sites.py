"""Stock Wagtail and WordPress, each installed afresh behind its own fleet, and driven over HTTP as an editor would."""

import getpass
import json
import os
import shutil
from abc import ABC, abstractmethod
from pathlib import Path

from rig import HERE, Browser, Fleet, Processes

USER = "editor"
PASSWORD = "only-for-this-test"


class Site(ABC):
    """Has the public pages /page-0/ to /page-29/, titled "Page 0." and so on, and /private/, titled "Staff only"."""

    sample: str
    toolbar: str
    """Is in a page only when an editor views it."""

    def __init__(self, processes: Processes) -> None:
        self.processes = processes
        self.fleet = Fleet.start(processes, self.sample)
        seeded = json.loads(self.install())
        self.version: str = seeded["version"]
        self.ids: list[int] = seeded["ids"]

    def guest(self, visitor: int = 0) -> Browser:
        return Browser(self.fleet).as_visitor(visitor)

    def page_views(self) -> int:
        """By the app's own access log."""
        return self.processes.log("app").count("GET /page-")

    @abstractmethod
    def install(self) -> str:
        """Starts the app, and returns its version and the public pages' ids as JSON."""

    @abstractmethod
    def sign_in(self) -> Browser: ...

    @abstractmethod
    def publish(self, editor: Browser, page: int, title: str) -> None:
        """Goes through the second node, so that only the app's own purge reaches the first."""


class Wagtail(Site):
    sample = "wagtail.toml"
    toolbar = "<wagtail-userbar"

    def install(self) -> str:
        processes, port = self.processes, self.fleet.app_port
        processes.run("wagtail", "start", "mysite", ".")
        shutil.copy(HERE / "wagtail_site/local.py", processes.directory / "mysite/settings")
        shutil.copy(HERE / "wagtail_site/seed.py", processes.directory)
        processes.env |= {"DJANGO_SETTINGS_MODULE": "mysite.settings.production", "SITE_HOST": self.fleet.host}
        seeded = processes.run("python", "seed.py", USER, PASSWORD)
        processes.serve(
            "app", port, "gunicorn", f"--bind=127.0.0.1:{port}", "--threads=4", "--access-logfile=-", "mysite.wsgi"
        )
        return seeded

    def sign_in(self) -> Browser:
        editor = self.guest()
        editor.get("/admin/login/")
        self._submit(editor, "/admin/login/", {"username": USER, "password": PASSWORD})
        return editor

    def publish(self, editor: Browser, page: int, title: str) -> None:
        form = {"title": title, "slug": f"page-{page}", "action-publish": "action-publish"}
        self._submit(editor, f"/admin/pages/{self.ids[page]}/edit/", form)

    @staticmethod
    def _submit(editor: Browser, target: str, form: dict[str, str]) -> None:
        token = editor.session.cookies["csrftoken"] or ""
        answer = editor.send("POST", target, node=1, form=form | {"csrfmiddlewaretoken": token})
        assert answer.status_code == 302, answer.text


class WordPress(Site):
    sample = "wordpress.toml"
    toolbar = 'id="wpadminbar"'

    def install(self) -> str:
        processes, port = self.processes, self.fleet.app_port
        root = processes.directory / "wordpress"
        shutil.copytree(os.environ["WORDPRESS"], root, ignore=shutil.ignore_patterns(".htaccess", "ca-bundle.crt"))
        shutil.copy(HERE / "wordpress_site/wp-config.php", root)
        self.add_purge_plugin(root / "wp-content")
        processes.env |= {
            "DB_SOCKET": str(self._start_database()),
            "SITE_HOST": self.fleet.host,
            "PHP_CLI_SERVER_WORKERS": "4",
        }
        php = ("php", "-d", "sendmail_path=true", "-d", "opcache.enable_cli=1")
        seeded = processes.run(*php, HERE / "wordpress_site/seed.php", root, USER, PASSWORD)
        processes.serve("app", port, *php, "-S", f"127.0.0.1:{port}", "-t", root)
        return seeded

    def add_purge_plugin(self, content: Path) -> None:
        (content / "mu-plugins").mkdir()
        shutil.copy(HERE / "wordpress_site/imitated-purge.php", content / "mu-plugins")

    def _start_database(self) -> Path:
        data, address = self.processes.directory / "data", self.processes.directory / "db.sock"
        # To MariaDB, a directory is a database.
        (data / "wordpress").mkdir(parents=True)
        self.processes.serve(
            "mariadb",
            address,
            "mariadbd",
            "--no-defaults",
            f"--user={getpass.getuser()}",
            f"--datadir={data}",
            f"--socket={address}",
            "--skip-networking",
            "--skip-grant-tables",
        )
        return address

    def sign_in(self) -> Browser:
        editor = self.guest()
        editor.get("/wp-login.php")
        answer = editor.send("POST", "/wp-login.php", node=1, form={"log": USER, "pwd": PASSWORD, "testcookie": "1"})
        assert answer.status_code == 302, answer.text
        return editor

    def publish(self, editor: Browser, page: int, title: str) -> None:
        # As the block editor saves a post.
        nonce = editor.get("/wp-admin/admin-ajax.php?action=rest-nonce").text
        target = f"/wp-json/wp/v2/posts/{self.ids[page]}"
        answer = editor.send("POST", target, node=1, form={"title": title}, headers={"X-WP-Nonce": nonce})
        assert answer.status_code == 200, answer.text

    def empty_cache(self, editor: Browser) -> None:
        assert editor.get("/wp-admin/admin-post.php?action=empty_cache", node=1).status_code == 200
