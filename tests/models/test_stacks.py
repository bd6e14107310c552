"""A stack of bandits is a sequence of them."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from own_problems import Gamma

import jaxbandits as jb

MEANS = np.arange(1.0, 7).reshape(3, 2)
MEMBERS = {
    "arms": [jb.Bandit(Gamma([1 + x[0], 2]), x) for x in MEANS],
    "linear": [jb.LinearBandit(x[0] * np.eye(2), x, None, x[1], jb.Ball(9 * x[0])) for x in MEANS],
}


def assert_same(found, expected):
    jax.tree.map(assert_array_equal, jb.stack(found), jb.stack(expected))


@pytest.mark.parametrize("kind", MEMBERS)
def test_a_stack_gives_its_members_back(kind):
    members = MEMBERS[kind]
    stack = jb.stack(members)
    assert len(stack) == 3 and stack and members[0]
    assert_same(stack, members)
    assert_same([stack[0], stack[np.int64(1)], stack[-1]], members)
    assert_same(reversed(stack), members[::-1])
    assert_same(stack[1:], members[1:])
    assert_same(stack[[2, 0]], [members[2], members[0]])
    assert_same(stack[np.array([True, False, True])], members[::2])
    assert_same([jax.jit(lambda index: stack[index])(1)], members[1:2])


def test_a_field_for_each_arm_is_not_taken_for_one_for_each_instance():
    stack = jb.Bandit(jb.Gaussian([[1.0, 2.0]]), MEANS[:2])
    assert_array_equal(stack[1].family.std, [1, 2])
    assert_array_equal(jb.Bandit(jb.Gaussian([[1.0], [2.0]]), MEANS[:2])[1].family.std, [2, 2])


def test_indexing_rounds_nothing(float32):
    assert jb.Bandit(jb.Gaussian(), MEANS + 1e-12)[0].means[0] == 1 + 1e-12


def test_bad_indices_are_refused():
    stack = jb.stack(MEMBERS["arms"])
    for index in 3, -4, np.int64(3), np.array([0, 3]):
        with pytest.raises(IndexError):
            stack[index]
    for index in (0, 1), None, True, np.zeros((1, 1), int):
        with pytest.raises(TypeError, match="one axis"):
            stack[index]
    for use in len, list, lambda bandit: bandit[0]:
        with pytest.raises(TypeError, match="not a stack"):
            use(stack[0])


def test_noise_that_could_be_by_instance_or_by_arm_is_refused():
    arms, means = np.tile(np.eye(2), (2, 1, 1)), [[1, 0], [1, 0]]
    for make in (
        lambda std: jb.LinearBandit(arms, means, noise_std=std)[1].noise_std,
        lambda std: jb.Bandit(jb.Gaussian(std), means)[1].family.std,
    ):
        with pytest.raises(
            ValueError, match=r"\(2, 1\) for one an instance, or \(1, 2\) for one an"
        ):
            make([1, 3])
        assert np.all(make([[1], [3]]) == 3) and make([[1, 3]]).tolist() == [1, 3]
        assert np.all(make([3, 3]) == 3)
    joined = jb.stack(jb.LinearBandit(np.eye(2), [1, 0], noise_std=std) for std in (1, 3))
    assert joined[1].noise_std == 3
    assert jax.eval_shape(jb.characteristic_time, joined, jb.Best()).shape == (2,)


def test_a_stack_of_parameters_shares_features():
    arms, thetas = np.array([[1.0, 0], [0, 1], [1, 1]]), np.arange(6.0).reshape(3, 2)
    kinds = {jb.LinearBandit: {"noise_std": [1.0, 2, 3]}, jb.LogisticBandit: {}}
    for kind, options in kinds.items():
        shared = kind(arms, thetas, arms[:2], costs=[1, 2, 3], **options)
        each = [kind(arms, theta, arms[:2], costs=[1, 2, 3], **options) for theta in thetas]
        jax.tree.map(np.testing.assert_array_equal, jb.stack(list(shared)), jb.stack(each))
