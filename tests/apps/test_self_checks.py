"""Shadow mode and `verify` raise no false alarm on the real applications, and find faults that are planted there."""

import random
import re
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytest
import requests

from rig import BROWSERS, NODES, Browser, Fleet, cache_on_both_nodes, wait_for_text, wait_until
from sites import Site, WordPress

SHADOW = "--shadow"
VERIFY = "--verify=100%"
in_both_modes = pytest.mark.parametrize("mode", [SHADOW, VERIFY], ids=["shadow", "verify"])

EDITED_PAGE = 30
IMPORTED_PAGE = 39


@contextmanager
def checking(fleet: Fleet, mode: str) -> Iterator[None]:
    fleet.restart(mode)
    try:
        yield
    finally:
        fleet.restart()


def findings(fleet: Fleet, verdict: str) -> list[dict[str, Any]]:
    rows = (row for node in NODES for row in fleet.admin("/checks", node).json()["paths"])
    return [row for row in rows if row["verdict"] == verdict]


def paths_found(fleet: Fleet, verdict: str) -> set[str]:
    return {row["path"] for row in findings(fleet, verdict)}


def count_verdicts(fleet: Fleet) -> Counter[str]:
    counts: Counter[str] = Counter()
    for node in NODES:
        metrics = fleet.admin("/metrics", node).text
        for verdict, count in re.findall(r'^stampede_checks_total\{.*verdict="(\w+)".*\} (\d+)$', metrics, re.M):
            counts[verdict] += int(count)
    return counts


def visitor(site: Site, number: int) -> Browser:
    """Has an address of its own. One in four takes no compression."""
    guest = site.guest(number)
    guest.session.headers["X-Forwarded-For"] = f"192.0.2.{number + 1}"
    guest.session.headers["User-Agent"] = BROWSERS[number % len(BROWSERS)]["User-Agent"]
    if number % 4 == 3:
        guest.session.headers["Accept-Encoding"] = "identity"
    return guest


def view(guest: Browser, target: str, node: int) -> requests.Response:
    """Through a load balancer that gives each request an id."""
    return guest.send("GET", target, node, headers={"X-Request-Id": str(uuid.uuid4())})


@in_both_modes
def test_a_sound_site_raises_no_alarm(site: Site, mode: str) -> None:
    fleet = site.fleet
    edited = f"/page-{EDITED_PAGE}/"
    statuses = {**site.targets, "/page-1/": 200, "/page-2/?utm_source=mail": 200, edited: 200, site.with_nonce: 200}
    choose = random.Random(0)
    codings: Counter[str] = Counter()
    with checking(fleet, mode):
        editor = site.sign_in()
        regulars = [visitor(site, number) for number in range(4)]
        for turn in range(18):
            if turn % 6 == 2:
                site.publish(editor, EDITED_PAGE, f"Edition {turn} with {mode}")
            assert site.toolbar in view(editor, edited, turn % 2).text
            for target, status in statuses.items():
                # A form's cookie would keep a regular from hits for good.
                is_regular = target != "/contact/" and choose.random() < 0.7
                guest = choose.choice(regulars) if is_regular else visitor(site, choose.randrange(4, 200))
                response = view(guest, target, turn % 2)
                assert response.status_code == status, target
                codings[response.headers.get("Content-Encoding", "identity")] += 1

        # Shadow mode cannot ask twice, so it needs one caller to come back.
        def has_found_the_nonce() -> bool:
            view(regulars[0], site.with_nonce, 0)
            return site.with_nonce in paths_found(fleet, "volatile")

        wait_until(has_found_the_nonce, "the nonce to be found", seconds=10)
        verdicts = count_verdicts(fleet)
        print(f"{site.version}, {mode}: {dict(verdicts)} of {codings.total()} views, {dict(codings)}")
        assert findings(fleet, "stale") + findings(fleet, "personal") == []
        assert (verdicts["stale"], verdicts["personal"]) == (0, 0)
        assert paths_found(fleet, "volatile") == {site.with_nonce}
        assert paths_found(fleet, "same") >= {"/", "/feed/", "/page-1/", edited}
        # In shadow mode the app sees a parameter that the cache would strip, so its answer is not compared.
        assert ("/page-2/" in paths_found(fleet, "same")) == (mode == VERIFY)
        assert verdicts["same"] >= 70
        assert min(codings["gzip"], codings["identity"]) >= 30


@in_both_modes
@pytest.mark.parametrize(("target", "header"), [("/page-36/", "User-Agent"), ("/page-37/", "X-Forwarded-For")])
def test_a_planted_leak_is_named_and_no_node_shares_it(
    wordpress: WordPress, mode: str, target: str, header: str
) -> None:
    fleet = wordpress.fleet
    guests = [visitor(wordpress, number) for number in range(5)]
    with checking(fleet, mode):
        for views in range(100):
            if findings(fleet, "personal"):
                break
            view(guests[views % len(guests)], target, views % 2)
        # Hits come faster than the app answers, so the checks that they began may still be under way.
        wait_until(lambda: bool(findings(fleet, "personal")), "the leak to be named", seconds=10)
        found = findings(fleet, "personal")
        print(f"{mode}: {target} was named after {views} views, with {found[0]['headers']}")
        assert found[0]["path"] == target
        assert header.lower() in found[0]["headers"]

        wait_until(lambda: len(findings(fleet, "personal")) == len(NODES), "both nodes to list it", seconds=5)

        # The finding outlasts a restart with no checks, as when a site leaves shadow mode.
        if mode == SHADOW:
            fleet.restart(keep_cache=True)
        for node in NODES:
            wait_until_unshared(guests[0], target, node)
            for guest in guests:
                assert f"You are {guest.session.headers[header]!s}" in view(guest, target, node).text


def wait_until_unshared(guest: Browser, target: str, node: int) -> None:
    def is_unshared() -> bool:
        return "detail=personal" in view(guest, target, node).headers["Cache-Status"]

    wait_until(is_unshared, f"node {node} to stop sharing {target}", seconds=5)


@in_both_modes
def test_a_missing_purge_is_named_with_its_age(wordpress: WordPress, mode: str) -> None:
    fleet = wordpress.fleet
    target = f"/page-{IMPORTED_PAGE}/"
    title = f"Imported {uuid.uuid4().hex}"
    guest = visitor(wordpress, 0)
    with checking(fleet, mode):
        editor = wordpress.sign_in()
        began = time.monotonic()
        if mode == VERIFY:
            cache_on_both_nodes(guest, target)
        else:
            view(guest, target, 0)
        wordpress.import_title(editor, IMPORTED_PAGE, title)

        def is_named() -> bool:
            view(guest, target, 0)
            return bool(findings(fleet, "stale"))

        wait_until(is_named, "the stale page to be named", seconds=15)
        (found,) = findings(fleet, "stale")
        print(f"{mode}: {target} was named at an age of {found['age_seconds']} s")
        assert found["path"] == target
        assert 1 <= found["age_seconds"] <= time.monotonic() - began
        assert findings(fleet, "personal") == []

        # The node that has had no view since the change goes first.
        if mode == VERIFY:
            for node in reversed(NODES):
                wait_for_text(guest, target, node, title)
            cache_on_both_nodes(guest, target)
            assert count_verdicts(fleet)["stale"] == 1
