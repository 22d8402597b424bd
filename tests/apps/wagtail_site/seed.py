"""Makes the database, the editor and the pages that sites.py describes. Usage: seed.py USER PASSWORD"""

import json
import os
import sys

import django
import wagtail
from django.apps import apps
from django.core.management import call_command

django.setup()
call_command("migrate", verbosity=0)
call_command("collectstatic", verbosity=0, interactive=False)
apps.get_model("auth.User").objects.create_superuser(sys.argv[1], password=sys.argv[2])

# Wagtail names this host in its purges.
site = apps.get_model("wagtailcore.Site").objects.get()
site.hostname, site.port = os.environ["SITE_HOST"].split(":")
site.save()

home_page = apps.get_model("home.HomePage")
ids = [site.root_page.add_child(instance=home_page(title=f"Page {n}.", slug=f"page-{n}")).pk for n in range(40)]
private = site.root_page.add_child(instance=home_page(title="Staff only", slug="private"))
private.view_restrictions.create(restriction_type="login")

print(json.dumps({"version": f"Wagtail {wagtail.__version__} on Django {django.__version__}", "ids": ids}))
