"""What most sites have and the template lacks: static files, a feed, a form, a nonce and request ids."""

import secrets
from collections.abc import Callable
from datetime import UTC, datetime
from importlib import import_module

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.middleware.csrf import get_token
from django.urls import path
from django.utils.feedgenerator import Rss201rev2Feed
from django.views.static import serve
from wagtail.models import Page

View = Callable[[HttpRequest], HttpResponse]


def echo_request_id(view: View) -> View:
    def answer(request: HttpRequest) -> HttpResponse:
        response = view(request)
        response["X-Request-Id"] = request.headers.get("X-Request-Id", secrets.token_hex())
        return response

    return answer


def feed(request: HttpRequest) -> HttpResponse:
    news = Rss201rev2Feed("News", request.build_absolute_uri("/"), "The first pages")
    for page in Page.objects.live().filter(slug__startswith="page-")[:10]:
        news.add_item(page.title, page.full_url, "", pubdate=datetime(2024, 1, 1, tzinfo=UTC))
    return HttpResponse(news.writeString("utf-8"), content_type=news.content_type)


def contact(request: HttpRequest) -> HttpResponse:
    return HttpResponse(f'<form method="post"><input name="csrfmiddlewaretoken" value="{get_token(request)}"></form>')


def with_nonce(request: HttpRequest) -> HttpResponse:
    nonce = secrets.token_urlsafe()
    policy = {"Content-Security-Policy": f"script-src 'nonce-{nonce}'"}
    return HttpResponse(f'<script nonce="{nonce}"></script>{"<p>Some text.</p>" * 50}', headers=policy)


urlpatterns = [
    path("static/<path:path>", serve, {"document_root": settings.STATIC_ROOT}),
    path("feed/", feed),
    path("contact/", contact),
    path("nonce/", with_nonce),
    *import_module("mysite.urls").urlpatterns,
]
