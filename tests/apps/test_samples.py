"""The tests share each site, so each keeps to pages of its own."""

import os
import random
import subprocess

import pytest

from rig import DEPLOY, NODES, cache_on_both_nodes, is_hit, wait_for_text, wait_until
from sites import Site, WordPress


@pytest.mark.parametrize("sample", ["wagtail.toml", "wordpress.toml", "drupal.toml"])
def test_a_sample_draws_no_warning(sample: str) -> None:
    command = [os.environ["GATEWAY"], "--config", str(DEPLOY / sample), "--check"]
    checked = subprocess.run(command, env={}, capture_output=True, text=True, timeout=30)
    assert (checked.returncode, checked.stderr) == (0, "")


def test_real_browsers_in_six_languages_get_97_percent_hits(site: Site) -> None:
    views, hits, before = 1000, 0, site.page_views()
    choose = random.Random(0)
    for view in range(views):
        page = choose.randrange(20)
        campaign = f"?utm_source=mail&fbclid={view}" if choose.random() < 0.1 else ""
        response = site.guest(view).get(f"/page-{page}/{campaign}", node=view % 2)
        assert response.status_code == 200
        assert f"Page {page}." in response.text
        hits += is_hit(response)
    served = site.page_views() - before
    print(f"{site.version}: {hits} hits in {views} views; the app served {served}")
    assert hits >= 970
    assert 20 <= served <= 30


def test_an_editor_does_not_get_the_guests_page(site: Site) -> None:
    cache_on_both_nodes(site.guest(), "/page-20/")
    editor = site.sign_in()
    for node in NODES:
        assert site.toolbar in editor.get("/page-20/", node).text


def test_a_guest_does_not_get_the_editors_page(site: Site) -> None:
    editor = site.sign_in()
    for node in NODES:
        assert site.toolbar in editor.get("/page-21/", node).text
        response = site.guest().get("/page-21/", node)
        assert response.status_code == 200
        assert site.toolbar not in response.text


def test_only_an_editor_sees_a_private_page(site: Site) -> None:
    editor = site.sign_in()
    for node in NODES:
        assert "Staff only" in editor.get("/private/", node).text
        refused = site.guest().get("/private/", node)
        assert refused.status_code in (302, 404)
        assert "Staff only" not in refused.text


def test_a_publish_reaches_both_nodes_and_spares_other_pages(site: Site) -> None:
    guest = site.guest()
    cache_on_both_nodes(guest, "/page-22/")
    cache_on_both_nodes(guest, "/page-23/")
    site.publish(site.sign_in(), 22, "Second edition")
    # The node that heard no PURGE goes first, before the other can store the new page.
    for node in reversed(NODES):
        wait_for_text(guest, "/page-22/", node, "Second edition")
        assert is_hit(guest.get("/page-23/", node))


def test_a_visitor_behind_the_proxy_may_not_purge(site: Site) -> None:
    guest = site.guest()
    cache_on_both_nodes(guest, "/page-24/")
    assert guest.send("PURGE", "/page-24/", headers={"X-Forwarded-For": "192.0.2.1"}).status_code == 405
    assert is_hit(guest.get("/page-24/"))


def test_a_post_with_a_query_spares_the_home_page(wordpress: WordPress) -> None:
    guest = wordpress.guest()
    cache_on_both_nodes(guest, "/")
    assert guest.send("POST", "/?wc-ajax=get_refreshed_fragments").status_code == 200
    assert is_hit(guest.get("/"))


def test_empty_cache_reaches_both_nodes(wordpress: WordPress) -> None:
    guest = wordpress.guest()
    cache_on_both_nodes(guest, "/page-25/")
    cache_on_both_nodes(guest, "/page-26/")
    wordpress.empty_cache(wordpress.sign_in())
    wait_until(lambda: not is_hit(guest.get("/page-25/", node=1)), "a miss on node 1", seconds=5)
    assert not is_hit(guest.get("/page-26/", node=0))
