"""The server extension, in a real Jupyter server."""

import http.client
from urllib.parse import urlsplit

import pytest

from tests.support.lab import jupyterlab


@pytest.fixture(scope="module")
def get(tmp_path_factory):
    with jupyterlab(tmp_path_factory.mktemp("server")) as lab:
        address = urlsplit(lab.url)

        def request(name, token=lab.token):
            connection = http.client.HTTPConnection(address.netloc)
            headers = {"Authorization": f"token {token}"} if token else {}
            connection.request("GET", f"{address.path}onnxscope/netron/{name}", headers=headers)
            response = connection.getresponse()
            body = response.read()
            connection.close()
            return response, body

        yield request


@pytest.mark.parametrize("token", [None, "wrong"])
@pytest.mark.parametrize("name", ["index.html", "view.js"])
def test_a_stranger_is_sent_to_the_login(get, name, token):
    response, body = get(name, token)
    assert response.status == 302 and "/login" in response.headers["Location"] and not body


def test_the_page_is_cut_off_from_the_network_and_does_not_expire(get):
    response, body = get("index.html")
    assert response.status == 200 and b"Netron" in body
    assert b'name="version"' not in body and b'name="date"' not in body
    assert response.headers["Content-Security-Policy"].startswith("default-src 'self' blob: data:;")
    assert any(cookie.startswith("consent=") for cookie in response.headers.get_all("Set-Cookie"))


@pytest.mark.parametrize("name", ["server.py", "absent.js", "..%2Fplotly%2Fpackage_data%2Fplotly.min.js"])
def test_only_netrons_own_page_files_are_served(get, name):
    assert get(name)[0].status == 404
