"""What an agent cannot see, it does not take to be gone."""

import json
import os
import shutil

import pytest

from scheduler_daemon import api
from tests.builders import uid

A, B = uid("a"), uid("b")
SIZED = "resources: {VCPU: 1}"


@pytest.fixture
def folder(deployment):
    return deployment.folder / "instances"


@pytest.fixture
def seen(deployment, config, rabbit_server):
    """The instances in the store, and the agent's problems as `status` shows them."""
    deployment.configure(DEFAULT={"transport_url": rabbit_server.url})

    def look():
        problems = json.loads(deployment.run("schedctl", "status", "-f", "json").stdout)["problems"]
        listed = {each.uuid for each in api.dump_fleet(config).nodes[0].report.instances}
        return listed, " ".join(each for each in problems if "The agent of test-host" in each)

    return look


@pytest.fixture
def agent(new_agent, write_file):
    write_file(A, SIZED), write_file(B, SIZED)
    (agent := new_agent()).step()
    return agent


@pytest.mark.parametrize("then", ["goes on", "reloads", "restarts"])
def test_an_unmounted_disk(agent, new_agent, folder, seen, then):
    disk = folder.rename(folder.with_name("disk"))
    with pytest.raises(api.InvalidInput, match="No such file"):
        agent.step()
    assert "instances_dir" in seen()[1]
    if then == "goes on":
        folder.mkdir()
    elif then == "reloads":
        folder.mkdir()
        agent.reload()
        agent.run(agent.stop)
    else:
        agent = new_agent()
    agent.step()
    listed, problems = seen()
    assert (listed, "keep their room" in problems) == ({A, B}, True)
    disk.replace(folder)
    agent.step()
    (folder / f"{A}.yaml").unlink()
    agent.step()
    assert seen() == ({B}, "")


def test_an_empty_mount_point_that_takes_the_directorys_place_between_two_looks(agent, folder):
    folder.rename(folder.with_name("disk"))
    folder.mkdir()
    assert len(agent.step().instances) == 2


@pytest.mark.parametrize("early", [[], [A]])
def test_files_that_come_late(agent, new_agent, folder, write_file, early):
    for path in folder.iterdir():
        path.unlink()
    for uuid in early:
        write_file(uuid, SIZED)
    agent = new_agent()
    assert len(agent.step().instances) == 2
    write_file(A, SIZED)
    assert len(agent.step().instances) == 2
    (folder / ".complete").touch()
    assert [each.uuid for each in agent.step().instances] == [A]


def test_a_file_that_was_removed_while_no_agent_ran_frees_its_room(agent, new_agent, folder):
    (folder / f"{A}.yaml").unlink()
    assert [each.uuid for each in new_agent().step().instances] == [B]


@pytest.mark.parametrize("fault", ["colour: red", "numa: 3", "group: web"])
def test_a_file_with_one_bad_key_still_counts(new_agent, write_file, seen, fault):
    write_file(A, f"{SIZED}\nflavor: m1\n{fault}")
    (listed,) = new_agent().step().instances
    assert (listed, fault.partition(":")[0] in seen()[1]) == (api.Instance(A, {"VCPU": 1}, flavor="m1"), True)


def test_a_node_takes_nothing_while_an_instances_size_is_unknown(agent, write_file, schedctl):
    for text, state in (("{", "disabled"), (SIZED, "up"), ("{", "up")):
        write_file(uid("c"), text)
        agent.step()
        assert schedctl("host", "show", "test-host")["state"] == state


def test_a_link_to_a_file_that_has_vanished(agent, folder):
    (folder / f"{A}.yaml").unlink()
    (folder / f"{A}.yaml").symlink_to("/no/such")
    assert len(agent.step().instances) == 2


@pytest.mark.timeout(30)
def test_a_fifo_is_not_opened(agent, folder, seen):
    os.mkfifo(folder / f"{uid('c')}.json")
    assert agent.step().traits == []
    listed, problems = seen()
    assert (listed, "regular file" in problems) == ({A, B}, True)


def test_a_config_that_is_rejected_shows_in_status(agent, deployment, seen):
    deployment.configure(agent={"resources": "VGPU"})
    agent.reload()
    agent.run(agent.stop)
    deployment.configure(agent={"resources": ""})
    assert "keeping the old config" in seen()[1]


def test_a_directory_that_is_deleted_and_made_again(agent, folder):
    shutil.rmtree(folder)
    folder.mkdir()
    assert len(agent.step().instances) == 2


def test_an_old_marker_hides_no_later_loss(agent, new_agent, folder):
    (folder / ".complete").touch()
    agent.step()
    for path in folder.glob("*.yaml"):
        path.unlink()
    assert len(new_agent().step().instances) == 2


@pytest.mark.parametrize("kind", ["another name", "a broken link"])
def test_any_instance_of_unknown_size_withholds_the_node(agent, folder, kind):
    if kind == "another name":
        (folder / "vm1.json").write_text(json.dumps({"uuid": uid("c"), "resources": {"VCPU": "2x"}}))
    else:
        (folder / f"{uid('c')}.json").symlink_to("/no/such")
    assert agent.step().traits == ["COMPUTE_STATUS_DISABLED"]


def test_a_retired_node_has_no_problems(agent, folder, schedctl, deployment):
    schedctl("host", "retire", "test-host", "--yes")
    shutil.rmtree(folder)
    with pytest.raises(api.InvalidInput):
        agent.step()
    assert "The agent of" not in deployment.run("schedctl", "status").stdout
