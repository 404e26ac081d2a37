"""scripts/check_protos.sh, on small protos of its own so that the real ones are free to grow."""

import shutil
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/check_protos.sh"
HEADER = 'syntax = "proto3";\npackage toy.v1;\n'
MAIN = (
    HEADER
    + """
option go_package = "a//b";  // Only this is a comment.
message Row {
  message Inner {}
  int32 key = 1;
  optional int64 limit = 2;
  repeated string names = 3;
  map<string, int32> counts = 4;
  oneof kind {
    string text = 5;
    bytes data = 6;
  }
  string note = 7;
}
message Spare {}
enum Color {
  NONE = 0;
  RED = 1;
}
service Store {
  rpc Get(Row) returns (Row);
  rpc Watch(Row) returns (stream Row);
}
service Idle {}
"""
)

# What is replaced, by what, and a part of the complaint.
BREAKS = {
    "message removed": ("message Spare {}", "", '"Spare" was deleted'),
    "message renamed": ("Spare", "Extra", '"Spare" was deleted'),
    "nested message removed": ("message Inner {}", "", '"Row.Inner" was deleted'),
    "package renamed": ("toy.v1", "toy.v2", "package"),
    "field removed": ("string note = 7;", "", '"note"'),
    "field reserved": ("string note = 7;", 'reserved 7; reserved "note";', '"note"'),
    "field renamed": ("string note", "string remark", "changed name"),
    "field renumbered": ("note = 7", "note = 8", '"note"'),
    "JSON name changed": ("note = 7", 'note = 7 [json_name = "n"]', "json_name"),
    "type widened": ("int32 key", "int64 key", "changed type"),
    "map value changed": ("string, int32", "string, int64", "changed type"),
    "made repeated": ("string note", "repeated string note", "cardinality"),
    "made single": ("repeated string", "string", "cardinality"),
    "presence added": ("int32 key", "optional int32 key", "cardinality"),
    "presence removed": ("optional int64", "int64", "cardinality"),
    "moved into a oneof": ("}\n  string note = 7;", "string note = 7; }", "oneof"),
    "moved out of a oneof": ("bytes data = 6;\n  }", "} bytes data = 6;", "oneof"),
    "oneof renamed": ("oneof kind", "oneof sort", '"kind"'),
    "enum renamed": ("Color", "Shade", '"Color" was deleted'),
    "enum value removed": ("RED = 1;", "", "enum value"),
    "enum value renamed": ("RED", "ROSE", "changed name"),
    "enum value renumbered": ("RED = 1", "RED = 2", "enum value"),
    "service removed": ("service Idle {}", "", '"Idle" was deleted'),
    "service renamed": ("Store", "Shop", '"Store" was deleted'),
    "method removed": ("rpc Get(Row) returns (Row);", "", '"Get"'),
    "method renamed": ("rpc Get", "rpc Fetch", '"Get"'),
    "request changed": ("Get(Row)", "Get(Spare)", "request type"),
    "response changed": ("returns (Row)", "returns (Spare)", "response type"),
    "client streams": ("Get(Row)", "Get(stream Row)", "client streaming"),
    "server stops streaming": ("(stream Row)", "(Row)", "server streaming"),
}
ADDITIONS = {
    "message": ("message Spare {}", "message Added {}"),
    "field": ("string note = 7;", "bool added = 8;"),
    "oneof member": ("bytes data = 6;", "bool added = 8;"),
    "enum value": ("RED = 1;", "ADDED = 2;"),
    "method": ("service Store {", "rpc Added(Row) returns (Row);"),
}


class Project:
    def __init__(self, folder):
        self.protos = folder / "protos"
        self.baseline = folder / "baseline"
        self.main = self.protos / "toy/v1/main.proto"
        self.main.parent.mkdir(parents=True)
        self.main.write_text(MAIN)
        self.other = self.main.with_name("other.proto")
        self.other.write_text(HEADER + "message Other {}\n")

    def run(self, *flags):
        command = [SCRIPT, *flags, self.protos, self.baseline]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    def recorded(self):
        return {file: file.read_text() for file in self.baseline.rglob("*.proto")}

    def assert_broken(self, complaint):
        before = self.recorded()
        for result in self.run(), self.run("--record"):
            assert result.returncode == 1
            assert complaint in result.stderr
            assert "would break released programs" in result.stderr
        assert self.recorded() == before

    def assert_only_added_to(self):
        result = self.run()
        assert result.returncode == 1
        assert "scripts/check_protos.sh --record" in result.stderr
        assert self.run("--record").returncode == 0
        assert self.run().returncode == 0


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    assert project.run("--record").returncode == 0
    return project


@pytest.mark.parametrize(("old", "new", "complaint"), BREAKS.values(), ids=BREAKS)
def test_a_break_fails_and_is_not_recorded(project, old, new, complaint):
    project.main.write_text(MAIN.replace(old, new))
    project.assert_broken(complaint)


def test_a_file_may_be_neither_renamed_nor_removed(project):
    renamed = project.other.rename(project.other.with_name("renamed.proto"))
    project.assert_broken('"toy/v1/other.proto" was deleted')
    renamed.unlink()
    project.assert_broken('"toy/v1/other.proto" was deleted')


@pytest.mark.parametrize(("after", "added"), ADDITIONS.values(), ids=ADDITIONS)
def test_an_addition_fails_until_it_is_recorded_and_is_then_guarded(project, after, added):
    project.main.write_text(MAIN.replace(after, after + added))
    project.assert_only_added_to()
    project.main.write_text(MAIN)
    project.assert_broken("was deleted")


def test_a_new_file_is_an_addition(project):
    project.main.with_name("new.proto").write_text(HEADER + "message New {}\n")
    project.assert_only_added_to()


def test_comments_are_free_to_change(project):
    project.main.write_text(MAIN.replace(";\n", '; // A "quoted" a/b.\n\n// More.\n'))
    assert project.run().returncode == 0


def test_a_missing_baseline_fails(project):
    shutil.rmtree(project.baseline)
    result = project.run()
    assert result.returncode == 1
    assert "is missing" in result.stderr


def test_protos_that_do_not_compile_are_not_called_a_break(project):
    project.main.write_text(MAIN + "message {")
    result = project.run("--record")
    assert result.returncode == 1
    assert "does not compile" in result.stderr
