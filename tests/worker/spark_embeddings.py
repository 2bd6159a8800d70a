"""MiniLM on a real Spark cluster of two executors on this machine. `make spark` runs it."""

import os
import sys

import numpy as np
import pytest
from pyspark.ml.functions import predict_batch_udf
from pyspark.sql import SparkSession
from pyspark.sql.types import ArrayType, FloatType

import bridge
from tests.conformance.published import get_published_models
from tests.support import ROOT

ROW_COUNT, TOKEN_COUNT = 64, 16


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    with pytest.MonkeyPatch.context() as environment:
        environment.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        environment.setenv("SPARK_LOCAL_HOSTNAME", "127.0.0.1")
        environment.setenv("PYSPARK_PYTHON", sys.executable)
        environment.setenv("PYTHONPATH", str(ROOT))
        environment.delenv("OMP_NUM_THREADS", raising=False)
        environment.chdir(tmp_path_factory.mktemp("spark"))
        settings = {
            "spark.ui.enabled": "false",
            "spark.scheduler.minRegisteredResourcesRatio": "1",
            "spark.scheduler.maxRegisteredResourcesWaitingTime": "120s",
        }
        with (
            SparkSession.builder.master("local-cluster[2,1,1024]")
            .config(map=settings)
            .getOrCreate() as session
        ):
            yield session


@pytest.fixture(scope="module")
def model():
    return bridge.load(get_published_models("minilm") / "minilm.pt")


def test_spark_embeddings_match_local_embeddings(spark, model):
    def compute_embeddings(model, tokens):
        return model(tokens, np.ones_like(tokens)).mean(axis=1)

    # This change is not in the file, so it reaches the executors only through the pickle.
    model.model.embeddings.LayerNorm.bias += np.float32(0.25)
    shared = spark.sparkContext.broadcast(model)
    embedding = predict_batch_udf(
        lambda: lambda tokens: compute_embeddings(shared.value, tokens),
        return_type=ArrayType(FloatType()),
        batch_size=8,
        input_tensor_shapes=[[TOKEN_COUNT]],
    )
    tokens = np.random.default_rng(0).integers(1000, 20000, (ROW_COUNT, TOKEN_COUNT))
    frame = spark.createDataFrame(list(enumerate(tokens.tolist())), "row long, tokens array<long>")
    rows = frame.repartition(4).select("row", embedding("tokens")).collect()
    actual = np.array([vector for _, vector in sorted(rows)], np.float32)
    np.testing.assert_allclose(actual, compute_embeddings(model, tokens), rtol=0, atol=1e-5)


def test_task_has_independent_copy_and_thread_count(spark):
    sampler = bridge.load(ROOT / "tests" / "models" / "sampler.pt")
    sampler.tick()

    def run_task(_):
        from bridge.runtime import jvm

        return sampler.tick(), jvm.get_active_settings().threads, os.getpid()

    ticks, threads, processes = zip(
        *spark.sparkContext.parallelize(range(6), 6).map(run_task).collect(), strict=True
    )
    assert (set(ticks), set(threads), sampler.calls) == ({2}, {1}, 1)
    assert os.getpid() not in processes
