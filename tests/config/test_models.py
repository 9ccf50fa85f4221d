import pytest

from tokengap.config.load import SettingsError, load

FILE = """upstream = "localhost:8000"
tbt_p99_budget = "100ms"

[models."voice-*"]
max_gap_budget = "150ms"
good-objective = "99%"

[models."voice-1.5"]
stall_threshold = "77ms"
"""


def read(tmp_path, text, **flags):
    (tmp_path / "tokengap.toml").write_text(text)
    return load(flags, {}, str(tmp_path / "tokengap.toml"))


def test_a_name_beats_a_glob_and_what_a_section_leaves_out_is_inherited(tmp_path):
    settings = read(tmp_path, FILE, max_gap_budget="2s")
    globbed, named, plain = map(settings.budgets_of, ("voice-2", "voice-1.5", "batch"))
    assert (globbed.max_gap_budget, globbed.good_objective, globbed.tbt_p99_budget) == (0.15, 0.99, 0.1)
    assert (named.max_gap_budget, named.stall_threshold, plain.max_gap_budget) == (2, 0.077, 2)
    assert 0.077 in settings.edges["tbt_seconds"]


@pytest.mark.parametrize(
    ("added", "message"),
    [
        ('[models.llama-3.1]\nmax_gap_budget = "1s"', 'write [models."llama-3.1"]'),
        ("[models.a]\nmax_gap_budget = 150", 'models.a.max_gap_budget "150" has no unit'),
        ('[models.a]\nmax_gap = "1s"', "did you mean max_gap_budget?"),
        ("[models.a]\nworkers = 2", "move it above the first [models.NAME]"),
        ('[models]\nmax_gap_budget = "1s"', "a section for each model"),
    ],
)
def test_a_mistake_in_a_section_is_named(tmp_path, added, message):
    with pytest.raises(SettingsError) as raised:
        read(tmp_path, 'upstream = "localhost:8000"\n' + added)
    assert message in str(raised.value)


@pytest.mark.parametrize("password", ["abc/def", "123/def", "abc?def", "abc#def", "abc@def", "abc def"])
@pytest.mark.parametrize("scheme", ["http://", ""])
def test_no_part_of_a_password_is_quoted(scheme, password):
    with pytest.raises(SettingsError) as raised:
        load({"upstream": f"{scheme}user:{password}@127.0.0.1:8000"}, {})
    assert [part for part in ("user", "abc", "123", "def") if part in str(raised.value)] == []
