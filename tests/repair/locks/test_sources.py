"""How pip's settings reach uv."""

from doctor.repair.locks.sources import read_sources


def sources(tmp_path, pip="", **variables):
    (tmp_path / "pip.conf").write_text(pip)
    env = {"HOME": str(tmp_path), "PIP_CONFIG_FILE": str(tmp_path / "pip.conf"), **variables}
    return read_sources(env, str(tmp_path))


def test_pips_settings_reach_uv(tmp_path):
    env = sources(
        tmp_path,
        "[global]\nindex-url = https://a.example\nproxy = http://p%40x.example\ncert = /ca.pem\n"
        "trusted-host =\n  a.example\n  b.example\n[install]\nindex-url = https://b.example\n",
        PIP_EXTRA_INDEX_URL="https://c.example file:///nonexistent",
    ).env
    assert {
        "UV_DEFAULT_INDEX": "https://b.example",
        "UV_INDEX": "https://c.example",
        "UV_INDEX_STRATEGY": "unsafe-best-match",
        "UV_INSECURE_HOST": "a.example b.example",
        "HTTPS_PROXY": "http://p%40x.example",
        "SSL_CERT_FILE": "/ca.pem",
    }.items() <= env.items()


def test_uvs_own_settings_outrank_pips(tmp_path):
    pip = "[global]\nindex-url = https://pip.example\ncert = /pip.pem\n"
    assert sources(tmp_path, pip, SSL_CERT_FILE="/uv.pem").env["SSL_CERT_FILE"] == "/uv.pem"
    assert "UV_DEFAULT_INDEX" not in sources(tmp_path, pip, UV_INDEX_URL="https://uv.example").env
    (tmp_path / "uv.toml").write_text('[[index]]\nurl = "https://uv.example"\ndefault = true\n')
    assert "UV_DEFAULT_INDEX" not in sources(tmp_path, pip).env
