"""Stock Wagtail and WordPress, each installed afresh behind its own fleet, and driven over HTTP as an editor would."""

import getpass
import json
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType

from rig import HERE, Browser, Fleet, Processes

USER = "editor"
PASSWORD = "only-for-this-test"


class Site(ABC):
    """Has the public pages /page-0/ to /page-39/, titled "Page 0." and so on, and /private/, titled "Staff only"."""

    sample: str
    toolbar: str
    """Is in a page only when an editor views it."""
    targets: Mapping[str, int]
    """What else visitors ask for, with its status. No edit of a page changes these, unless it also purges them."""
    with_nonce: str
    """A public page that has a new nonce each time."""

    def __init__(self, processes: Processes) -> None:
        self.processes = processes
        self.fleet = Fleet(processes, self.sample)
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
    targets = MappingProxyType(
        {
            "/": 200,
            "/search/?query=page": 200,
            "/feed/": 200,
            "/static/css/welcome_page.css": 200,
            "/contact/": 200,
            "/page-1": 301,
            "/private/": 302,
            "/missing/": 404,
        }
    )
    with_nonce = "/nonce/"

    def install(self) -> str:
        processes, port = self.processes, self.fleet.app_port
        processes.run("wagtail", "start", "mysite", ".")
        shutil.copy(HERE / "wagtail_site/local.py", processes.directory / "mysite/settings")
        shutil.copy(HERE / "wagtail_site/seed.py", processes.directory)
        shutil.copy(HERE / "wagtail_site/additions.py", processes.directory)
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
    targets = MappingProxyType(
        {
            "/": 200,
            "/?s=hello": 200,
            "/feed/": 200,
            "/wp-includes/css/classic-themes.min.css": 200,
            "/page-34/": 200,
            "/page-1": 301,
            "/private/": 404,
            "/missing/": 404,
        }
    )
    with_nonce = "/page-35/"

    def install(self) -> str:
        processes, port = self.processes, self.fleet.app_port
        root = processes.directory / "wordpress"
        shutil.copytree(os.environ["WORDPRESS"], root, ignore=shutil.ignore_patterns(".htaccess", "ca-bundle.crt"))
        shutil.copy(HERE / "wordpress_site/wp-config.php", root)
        self.add_purge_plugin(root / "wp-content")
        shutil.copy(HERE / "wordpress_site/additions.php", root / "wp-content/mu-plugins")
        processes.env |= {
            "DB_SOCKET": str(self._start_database()),
            "SITE_HOST": self.fleet.host,
            "PHP_CLI_SERVER_WORKERS": "4",
        }
        php = ("php", "-d", "sendmail_path=true", "-d", "opcache.enable_cli=1")
        seeded = processes.run(*php, HERE / "wordpress_site/seed.php", root, USER, PASSWORD)
        processes.serve("app", port, *php, "-d", "zlib.output_compression=1", "-S", f"127.0.0.1:{port}", "-t", root)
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

    def import_title(self, editor: Browser, page: int, title: str) -> None:
        """Writes to the database, so the purge plugin hears nothing."""
        form = {"action": "import_title", "id": str(self.ids[page]), "title": title}
        assert editor.send("POST", "/wp-admin/admin-post.php", node=1, form=form).status_code == 200

    def empty_cache(self, editor: Browser) -> None:
        assert editor.get("/wp-admin/admin-post.php?action=empty_cache", node=1).status_code == 200
