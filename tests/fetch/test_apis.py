import pytest

from tokengap.fetch import apis


@pytest.mark.parametrize(
    ("typed", "api", "expected"),
    [
        ("localhost:8000", None, ("chat", "/v1/chat/completions", "/v1/models")),
        ("http://h/v1/", None, ("chat", "/v1/chat/completions", "/v1/models")),
        ("http://h/llm", None, ("chat", "/llm/v1/chat/completions", "/llm/v1/models")),
        (
            "https://h/v1beta/openai",
            None,
            ("chat", "/v1beta/openai/chat/completions", "/v1beta/openai/models"),
        ),
        (
            "http://h/deployments/d/chat/completions",
            None,
            ("chat", "/deployments/d/chat/completions", "/deployments/d/models"),
        ),
        ("http://h/v1/completions", None, ("completions", "/v1/completions", "/v1/models")),
        ("http://h/v1/responses", None, ("responses", "/v1/responses", "/v1/models")),
        ("http://h", "messages", ("messages", "/v1/messages", "/v1/models")),
        ("http://h/v1", "ollama", ("ollama", "/api/chat", "/api/tags")),
        ("http://h/x/api/generate", None, ("ollama-generate", "/x/api/generate", "/x/api/tags")),
        ("http://h/completion", None, ("llamacpp", "/completion", None)),
        ("http://h/generate_stream", None, ("raw", "/generate_stream", None)),
        ("http://h/my/stream/", "raw", ("raw", "/my/stream/", None)),
        ("http://h", "raw", ("raw", "/", None)),
        ("unix:/run/llm.sock", None, ("chat", "/v1/chat/completions", "/v1/models")),
    ],
)
def test_a_url_gives_the_api_and_its_paths(typed, api, expected):
    target = apis.target(typed, api)
    assert (target.api.name, target.path, target.models_path) == expected


def test_a_query_string_is_sent_but_never_shown():
    target = apis.target("https://h/v1?key=secret", None)
    assert target.url(target.path) == "https://h/v1/chat/completions?key=secret"
    assert "secret" not in f"{target} {target!r}"


def test_a_users_body_keeps_its_own_fields():
    own = {"messages": [], "max_tokens": 7, "timings_per_token": False}
    first, plain = apis.APIS["chat"].bodies("m", 100, own)
    assert first.items() >= plain.items()
    assert plain == own | {"model": "m", "stream": True}
    assert apis.RAW.bodies("m", 100, own) == [own]


@pytest.mark.parametrize(
    ("listing", "expected"),
    [
        ({"data": [{"id": "text-embedding-3"}, {"id": "chatty"}]}, "chatty"),
        ({"models": [{"name": "smol:latest"}]}, "smol:latest"),
        ({"data": [1, {"id": 2}]}, None),
        ({"data": "x"}, None),
        ([], None),
    ],
)
def test_the_first_model_that_generates_is_chosen(listing, expected):
    assert apis.first_model(listing) == expected
