"""Ranges and tables of parameters, as people write and save them."""

import pytest

from ganger.errors import GangerError
from ganger.jobs.arrays import array_options
from ganger_jobs.frameworks import framework_of
from ganger_jobs.manifests.arrays.tables import read_table
from ganger_jobs.model.arrays import indices_of, member_spec, read_range
from ganger_jobs.model.stored import dump_spec, load_spec
from ganger_jobs.runtimes import task_builder
from tests.jobs.manifests.builders import env, manifest, placements, read, refusal
from tests.jobs.train_jobs import train_job


def annotated(document=None, **marks):
    document = document or manifest()
    document["metadata"]["annotations"] = {f"ganger/{key}": value for key, value in marks.items()}
    return document


@pytest.mark.parametrize(
    ("text", "indices", "throttle"),
    [
        ("0-3", [0, 1, 2, 3], 0),
        ("7", [7], 0),
        (" 5 , 1,3 % 2 ", [1, 3, 5], 2),
        ("1-8:3%1", [1, 4, 7], 1),
        ("0-4:2,1-3:2,2", [0, 1, 2, 3, 4], 0),
        ("008-010", [8, 9, 10], 0),
        ("999999999", [999_999_999], 0),
    ],
)
def test_ranges(text, indices, throttle):
    array = read(manifest(), array=text).spec.array
    assert (list(indices_of(array.indices)), array.throttle) == (indices, throttle)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("5-1", "ends before it begins"),
        ("0-9:0", "step of zero"),
        ("0-9%0", "from 1"),
        ("0-9%", "from 1"),
        ("0-9%2%3", "from 1"),
        ("%4", "has no indices"),
        (" ", "has no indices"),
        *((text, "neither an index nor a range") for text in ("-1", "1,,2", "a", "1.5", "1-", "٣")),
        ("9" * 5000, "neither an index nor a range"),
        ("1000000000", "highest index"),
        ("0-1000000", "1,000,000 members"),
        ("0-999999," * 1000 + "1", "1,000,000 members"),
        ("1," * 10**6, "16,384 characters"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_ranges(text, said):
    assert said in (message := refusal(manifest(), array=text)) and "--array" in message
    assert len(message) < 300


@pytest.mark.parametrize(
    ("given", "indices"),
    [(range(3), "0-2"), (range(9, 0, -4), "1-9:4"), ([5, 1, 2, 3, 1], "1-3,5"), ({4}, "4")],
)
def test_the_sdk_takes_ranges_and_lists(given, indices):
    assert read_range(array_options(given, None).indices) == (indices, 0)


@pytest.mark.parametrize("given", [50, "", [], range(0), [-1], [1.5], b"0-3", True])
def test_the_sdk_refuses_what_is_no_range(given):
    with pytest.raises(GangerError, match="array"):
        array_options(given, None)


@pytest.mark.parametrize(
    "text",
    [
        "LR,TAG\n1e-3,007\n0.10,é $x",
        "\ufeffLR,TAG\r\n1e-3,007\r\n0.10,é $x\r\n\r\n",
        "\n LR , TAG ,,\r 1e-3 , 007,,\r,,,\r0.10,\té $x ,,\r",
        '"LR", "TAG" \n"1e-3" ,007\n\n0.10, "é $x"',
        "LR;TAG\n1e-3;007\n0.10;é $x\n",
        "sep=;\r\nLR;TAG\n1e-3;007\n0.10;é $x\n",
        'LR\tTAG\n1e-3\t"007"\n0.10\té $x\n',
        '\ufeff{"LR": 1e-3, "TAG": "007"}\r\n\r\n {"TAG": "\\u00e9 $x", "LR": 0.10} \r\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(text):
    assert read_table(text, "t") == (("LR", "TAG"), (("1e-3", "007"), ("0.10", "é $x")))


def test_quotes_keep_what_is_in_them():
    table = read_table('A,B\n" x, ""y"" ","1\r\n2"\n5",\n"",""', "t")
    assert table.rows == ((' x, "y" ', "1\n2"), ('5"', ""), ("", ""))


def test_json_lines_may_leave_keys_out():
    table = read_table('{"A": true, "B": null}\n{"C": NaN}', "t")
    assert table == (("A", "B", "C"), (("true", None, None), (None, None, "NaN")))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("A,B\n", "t: has no rows"),
        ("\n", "t: has no rows"),
        ("A,B\n1,2\n3\n", "line 3: has 1 values"),
        ('A,B\n"1\n",2\n3,4,5\n', "line 4: has 3 values"),
        ('A\n1\n"open\n2\n', "line 3: a quote is not closed"),
        ('A\n"x"y\n', "line 2: a quote"),
        ("A,A\n1,2", "line 1: names A twice"),
        (",A\n0,1", "column 1 has no name"),
        ("0.1,32\n0.2,64", "'0.1' cannot be the name"),
        ("learning rate\n1", "cannot be the name"),
        ("GANGER_JOB\n1", "Ganger's to set"),
        ("A\n1\0", "line 2: has a NUL"),
        ('{"A": "\\u0000"}', "no variable can hold"),
        ('{"A": "\\ud800"}', "no variable can hold"),
        ('{"A": 1}\n{"A": 1, "A": 2}', "line 2: names A twice"),
        ('{"A": [1]}', "write it as a string"),
        ('[{"A": 1}]', "not a JSON object"),
        ('{\n"A": 1\n}', "line 1: is not one JSON object on one line"),
        ("[" * 10**5, "line 1: is not one JSON object"),
        ("A\n" + "1\n" * 1_000_001, "1,000,000 rows"),
        ("A,B,C\n" + "1,2,3\n" * 700_000, "2,000,000 values"),
        (",".join(f"C{n}" for n in range(257)), "256 columns"),
        ("A\n" + "x" * 2**23, "8,388,608 bytes"),
    ],
    ids=lambda text: repr(text[:20]),
)
def test_bad_tables(text, said):
    with pytest.raises(GangerError, match=said):
        read_table(text, "t")


@pytest.mark.parametrize(
    ("kind", "first"), [("TFJob", "Chief"), ("PyTorchJob", "Master"), ("MPIJob", "Launcher")]
)
def test_every_replica_of_a_member_has_its_variables(kind, first):
    command = ["train", "--lr=$(LR)", "$(OUT)"]
    written = manifest(
        kind,
        {first: 1, "Worker": 2},
        command=command,
        env=env(LR="1", OUT="out/$(GANGER_ARRAY_INDEX)"),
    )
    array = read(annotated(written, array="%2", parameters="LR\n0.1\n$(OUT)\n")).spec
    member = member_spec(load_spec(dump_spec(array)), 1)
    assert (array.array.throttle, member.name, member.array) == (2, "j-1", None)
    builder = task_builder(framework_of(member), "uid", placements(member))
    for replica in member.replicas:
        main = builder.build(replica, 0).containers[0]
        assert (main.env["LR"], main.env["OUT"], main.env["GANGER_ARRAY"]) == (
            "$(OUT)",
            "out/1",
            "j",
        )
    assert builder.build(member.replicas[0], 0).containers[0].command[-2:] == [
        "--lr=$(OUT)",
        "out/1",
    ]


def test_flags_take_the_place_of_annotations():
    array = read(annotated(array=3, parameters="A\n1\n2\n"), array="1").spec.array
    assert (array.indices, array.rows) == ("1", (("1",), ("2",)))
    assert read(annotated(array=0)).spec.array.indices == "0"


def test_what_one_member_could_not_run_refuses_the_array():
    assert "ganger/array" in refusal(annotated(array="3-1"))
    assert "ganger/parameters" in refusal(annotated(parameters="A,B\n1\n"))
    assert "rows count from 0 to 1" in refusal(annotated(array="1-2", parameters="A\n1\n2"))
    assert "both set A" in refusal(annotated(parameters="A\n1"), env={"A": "2"})
    assert "variable A" in refusal(annotated(parameters="A\n1\n" + "é" * 70_000))
    name = "n" * 52
    assert read(manifest(counts={"Worker": 1}, name=name), array="0-9")
    assert "too long" in refusal(manifest(counts={"Worker": 1}, name=name), array="0-10")


def test_a_train_jobs_members_have_their_own_addresses():
    array = read(annotated(train_job(command=["train", "$(LR)"]), parameters="LR\n0.1\n0.2")).spec
    member = member_spec(array, 1)
    task = task_builder(framework_of(member), "uid", placements(member)).build(
        member.replicas[1], 0
    )
    assert (task.name, task.containers[0].command[-1]) == ("j-1-node-0-1", "0.2")
