"""One authorization server must not get what is meant for another (RFC 9700, 4.4)."""

import json
from functools import partial
from urllib.parse import parse_qsl, urlsplit

import pytest

from tiebeam.client.errors import ConnectionFailed
from tiebeam.client.oauth.browser import LoopbackBrowser
from tiebeam.client.oauth.issuers import OAuthClient, discover, find_issuer
from tiebeam.client.oauth.login import InteractiveLogin

METADATA = "/.well-known/oauth-authorization-server"


def answer(**fields):
    body = json.dumps(fields).encode()
    return 200, {"content-length": str(len(body))}, body


async def test_a_placeholder_for_the_tenant_names_no_other_issuer(website):
    site, _ = website(pages := {})

    async def claiming(name):
        pages[f"{METADATA}/common/v2.0"] = answer(issuer=name, token_endpoint=f"{site}/token")
        return await find_issuer(f"{site}/common/v2.0")

    assert (await claiming(f"{site}/{{tenantid}}/v2.0")).token_endpoint == f"{site}/token"
    for name in ("https://other.example/{tenantid}/v2.0", "{tenantid}", f"{site}/{{tenantid}}/other"):
        with pytest.raises(ConnectionFailed) as failure:
            await claiming(name)
        assert "is that of" in failure.value.detail


async def test_an_issuer_without_iss_gets_only_codes_from_its_own_redirect_uri(website, home):
    def site_of_an_issuer():
        site, seen = website(pages := {})
        pages["/.well-known/oauth-protected-resource/mcp"] = answer(
            resource=site, authorization_servers=[site]
        )
        pages[METADATA] = answer(
            issuer=site,
            code_challenge_methods_supported=["S256"],
            **{f"{name}_endpoint": f"{site}/{name}" for name in ("authorization", "token", "registration")},
        )
        pages["/registration"], pages["/token"] = answer(client_id="app"), answer(access_token="granted")
        return f"{site}/mcp", seen

    def agree(url):
        query = dict(parse_qsl(urlsplit(url).query))
        asked.append(query["redirect_uri"])
        assert browser.take(f"{asked[0]}?code=of-the-first&state={query['state']}")

    asked, (first, _), (second, seen) = [], site_of_an_issuer(), site_of_an_issuer()
    async with LoopbackBrowser(agree) as browser:
        await (login := InteractiveLogin(first, browser)).sign_in({})
        assert await login.token() == "granted"
        with pytest.raises(ConnectionFailed) as failure:
            await InteractiveLogin(second, browser).sign_in({})
    assert "another authorization server" in failure.value.detail
    assert not any("application/x-www-form-urlencoded" in headers.values() for headers in seen)


async def test_a_client_of_your_own_goes_to_another_host_only_if_you_name_it(website, home):
    site, seen = website(pages := {})
    issuer = site.replace("127.0.0.1", "localhost")
    pages["/.well-known/oauth-protected-resource/mcp"] = answer(resource=site, authorization_servers=[issuer])
    pages[METADATA] = answer(
        issuer=issuer,
        code_challenge_methods_supported=["S256"],
        **{f"{name}_endpoint": f"{issuer}/{name}" for name in ("authorization", "token")},
    )
    pages["/token"] = answer(access_token="granted")

    def agree(url):
        query = dict(parse_qsl(urlsplit(url).query))
        browser.take(f"{query['redirect_uri']}?code=right&state={query['state']}")

    async with LoopbackBrowser(agree) as browser:
        login = partial(InteractiveLogin, f"{site}/mcp", browser, client=OAuthClient("app", "hunter-two"))
        for pinned in (None, "http://localhost/other"):
            with pytest.raises(ConnectionFailed) as failure:
                await login(issuer=pinned).sign_in({})
            assert "--issuer" in failure.value.detail
        assert not any("application/x-www-form-urlencoded" in headers.values() for headers in seen)
        await (trusting := login(issuer=issuer)).sign_in({})
    assert await trusting.token() == "granted"


@pytest.mark.parametrize(
    "host",
    [
        "127.0.0.1",
        "localhost.",
        "App.localhost",
        "0.0.0.0",
        "[::]",
        "[::ffff:127.0.0.1]",
        "127.1",
        "2130706433",
    ],
)
async def test_a_remote_server_cannot_point_to_this_machine(website, host):
    site, seen = website({})
    challenge = {"resource_metadata": f"https://{host}:{urlsplit(site).port}/metadata"}
    with pytest.raises(ConnectionFailed) as failure:  # The challenge is judged before anything is fetched.
        await discover("https://remote.example/mcp", challenge)
    assert "points to this machine" in failure.value.detail
    assert not seen
