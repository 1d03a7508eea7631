import json
import urllib.error
import urllib.request

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def http_with_headers(method, url, body, headers):
    """Return the status, the parsed body and the headers."""
    headers = {"Content-Type": "application/json", "Accept": "application/json", **headers}
    data = None if body is None else json.dumps(body).encode()
    try:
        response = _DIRECT.open(urllib.request.Request(url, data, headers, method=method), timeout=120)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, json.loads(response.read() or "null"), response.headers


def http(method, url, body, headers):
    return http_with_headers(method, url, body, headers)[:2]
