"""What calls leave behind, what they survive, and how they name mistakes."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import ThreadpoolController

import dicefactory as dice
from dicefactory.inference.runtime import farmed_out, in_parallel, using
from dicefactory.inference.text import table_text
from dicefactory.models.kernels import compiling


def test_overlapping_calls_leave_the_blas_threads_as_they_were():
    blas = ThreadpoolController().select(user_api="blas")
    first_in, second_in, first_out = Event(), Event(), Event()

    def call(mine, awaited):
        in_parallel(lambda _: (mine.set(), awaited.wait(60)), range(2))
        first_out.set()

    with blas.limit(limits=3), ThreadPoolExecutor(2) as pool:
        before, first = blas.info(), pool.submit(call, first_in, second_in)
        first_in.wait(60)
        pool.submit(call, second_in, first_out).result()  # it starts after the first, and ends after it
        first.result()
        assert blas.info() == before


def test_a_dask_client_takes_long_tasks():
    from distributed import Client, get_worker

    options = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": None}
    with Client(processes=False, n_workers=1, **options) as client, using(client):
        assert farmed_out(lambda k: (k, get_worker().name), [1, 2]) == [(1, 0), (2, 0)]


def test_options_that_xla_no_longer_knows_are_left_out(monkeypatch):
    known = dict(compiling._CPU_OPTIONS)
    monkeypatch.setattr(compiling, "_CPU_OPTIONS", known | {"xla_withdrawn_option": 1})
    monkeypatch.setattr(compiling, "_known_options", compiling._known_options.__wrapped__)
    assert compiling.compiled(lambda x: 2 * x, n_static=0)(np.float64(4)) == 8
    assert compiling._known_options() == known  # if not, this JAX has dropped one, and speed may have suffered


def test_long_labels_are_shortened_in_the_terminal():
    label = "k__Bacteria;" + "x" * 300 + ";s__coli"
    text = table_text(pd.DataFrame({label: [0.5]}, [label]), ".1f")
    assert max(map(len, text.splitlines())) < 125
    assert text.count("k__Bacteria") == text.count("s__coli") == 2


@pytest.mark.parametrize("table", [dice.example("toy1"), np.eye(3), pd.DataFrame(np.eye(3))])
def test_swapped_arguments_are_named(table):
    for call in (lambda: dice.fit(table, dice.Dirichlet()), lambda: dice.compare([dice.Dirichlet()], table)):
        with pytest.raises(dice.InputError, match=r"fit\(model, counts\), but compare\(counts, models\)"):
            call()


@pytest.mark.parametrize("name", [*dice.plot.__all__, "write_report"])
def test_a_result_of_the_wrong_kind_is_named(name):
    draw = getattr(dice.plot, name, dice.write_report)
    with pytest.raises(dice.InputError, match=f"{name} takes a .*not this Counts"):
        draw(dice.example("toy1"), None)
