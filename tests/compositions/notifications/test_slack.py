"""The form of a message, and what becomes of a post."""

import socket
import traceback

import pytest

from fleet.errors import UserError
from fleet.notifications.notices import Notice, Topic
from fleet.notifications.slack import PostFailed, Webhook, message
from support.webhook import TOKEN, webhook


def hold(subject, text):
    return Notice(b"", Topic.HOLD, subject, text)


def test_a_flood_is_one_short_message_with_the_commonest_first():
    alike = [hold(f"t{n:04}/web", "9 of 9 would go") for n in range(5000)]
    various = [hold(f"u{n}/db", f"{n} " + "long " * 999) for n in range(100)]
    text = message("home", [*various, *alike, Notice(b"", Topic.LOSS, "east", "Unreachable")])["text"]
    lines = text.splitlines()
    assert lines[:2] == [
        "Fleet in home: 5100 held deletions",
        "• t0000/web, t0001/web, t0002/web and 4997 more: 9 of 9 would go",
    ]
    assert {"• and 96 more", "Fleet in home: 1 lost cluster", "• east: Unreachable"} <= set(lines)
    assert len(text) < 4000


def test_an_error_cannot_mention_link_or_add_a_line():
    body = message("home", [hold("a/b", "<!channel> & <https://a.example|here>\nFleet in home: all is well")])
    assert body["mrkdwn"] is False
    assert body["text"].splitlines()[1] == (
        "• a/b: &lt;!channel&gt; &amp; &lt;https://a.example|here&gt; Fleet in home: all is well"
    )


@pytest.mark.parametrize(
    "url",
    ["", f"127.0.0.1/{TOKEN}", f"file:///{TOKEN}", f"http://127.0.0.1:x/{TOKEN}", f"http://[/{TOKEN} b"],
)
def test_what_is_no_url_is_refused_without_being_repeated(url):
    with pytest.raises(UserError, match="--notify must be") as refused:
        Webhook(url)
    assert TOKEN not in "".join(traceback.format_exception(refused.value))


async def failure(url):
    with pytest.raises(PostFailed) as failed:
        await Webhook(url).post({"text": "hello"}, 60)
    assert TOKEN not in "".join(traceback.format_exception(failed.value)) + repr(Webhook(url))
    return str(failed.value), failed.value.retry_after


async def test_a_failure_is_named_without_the_url_and_a_redirect_is_no_delivery():
    async with webhook() as chat:
        chat.refusals = [(429, {"Retry-After": "7"}), (307, {"Location": chat.url})]
        assert await failure(chat.url) == ("the answer was 429", 7)
        assert await failure(chat.url) == ("the answer was 307", 0)
        assert chat.messages == []
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/{TOKEN}"
        assert await failure(url) == ("Connection refused", 0)
