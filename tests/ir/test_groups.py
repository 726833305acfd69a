from workbench.ir.support.groups import connected


def test_a_later_link_joins_two_earlier_groups():
    assert connected(["ab", "cd", "e", "", "db"]) == [["a", "b", "c", "d"], ["e"]]
