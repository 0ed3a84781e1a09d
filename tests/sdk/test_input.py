import pytest

from ganger import ClientConfig, GangerError, command_job
from ganger.transport import require_loopback
from ganger.units import (
    format_duration,
    format_resources,
    parse_duration,
    parse_long_duration,
    parse_resources,
)

CONFIG = 'scheduler = "localhost:1"\nnodes = "localhost:2"\njobs = "localhost:3"\ntoken = "t"\n'


@pytest.mark.parametrize(
    ("text", "resources"),
    [
        ("vcores=8,memory=16Gi,gpu=2", {"vcores": 8, "memory": 16384, "gpu": 2}),
        (" CPU = 500m , Memory=2048M,", {"vcores": 0.5, "memory": 1954}),
        ("memory=4096,nvidia.com/gpu=1,fpga=1e1", {"memory": 4096, "gpu": 1, "fpga": 10}),
    ],
)
def test_resources_are_read(text, resources):
    assert parse_resources(text) == resources


@pytest.mark.parametrize(
    "text", ["gpu", "gpu=", "gpu=-1", "gpu=nan", "memory=16GB", "memory=512m", "cpu=1,vcores=2"]
)
def test_bad_resources_are_refused(text):
    with pytest.raises(GangerError):
        parse_resources(text)


def test_amounts_and_times_are_written_as_they_are_read():
    assert format_resources(parse_resources("gpu=0.5,memory=1536")) == "memory=1.5Gi,gpu=0.5"
    assert format_duration(59.97) == "1m"
    assert [format_duration(parse_duration(t)) for t in ("90", "1H 30m", "0")] == [
        "1m30s",
        "1h30m",
        "0s",
    ]


@pytest.mark.parametrize("text", ["", "-1", "1h30", "soon", "inf"])
def test_bad_times_are_refused(text):
    with pytest.raises(GangerError, match="not a length of time"):
        parse_duration(text)


def test_slurms_times_are_read_as_slurm_reads_them():
    slurm = {
        "4:00:00": "4h",
        "0:01:30": "90s",
        "2-12": "60h",
        "1-0:30": "1d30m",
        "1-2:3:4": "26h184s",
    }
    for text, meant in slurm.items():
        assert parse_long_duration(text, "minutes") == parse_duration(meant)


def test_a_config_saved_on_windows_reads_the_same(tmp_path):
    path = tmp_path / "client.toml"
    path.write_bytes(CONFIG.replace("\n", "  \r\n").encode("utf-8-sig"))
    assert ClientConfig.load(path) == ClientConfig("localhost:1", "localhost:2", "localhost:3", "t")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"{CONFIG}retrys = 3".encode(), "unknown key retrys; try retries"),
        (f"{CONFIG}retries = 'x'".encode(), "retries must be a whole number"),
        (b"token = 't'", "scheduler is missing"),
        (f"{CONFIG}= 3".encode(), "line 5"),
        (CONFIG.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_config_names_the_file_and_the_cause(tmp_path, content, cause):
    (path := tmp_path / "client.toml").write_bytes(content)
    with pytest.raises(GangerError, match=f"client.toml.*{cause}"):
        ClientConfig.load(path)


def test_only_loopback_goes_without_tls():
    for address in ("127.0.0.1:1", "[::1]:1", "localhost:1"):
        require_loopback(address)
    for address in ("0.0.0.0:1", "head.example:1", "127.0.0.1"):
        with pytest.raises(GangerError, match="needs TLS"):
            require_loopback(address)


def test_a_command_job_is_named_after_its_script():
    assert command_job(["python", "-u", "a/My_Model.py"])["metadata"] == {
        "generateName": "my-model-"
    }
