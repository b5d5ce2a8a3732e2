"""The entry point that vLLM calls in each of its processes.

It is outside the package, so that a vLLM which does not choose our engine imports nothing else.
"""

import logging

SUPPORTED = ("0.36",)


def why_unsupported() -> str | None:
    """Returns a message if the plug-in does not work with the installed vLLM."""
    import vllm

    if ".".join(vllm.__version__.split(".")[:2]) in SUPPORTED:
        return None
    return (
        f"rankmesh's weight-transfer engine supports vLLM {', '.join(SUPPORTED)}, but this is vLLM "
        f"{vllm.__version__}; install a supported release, with `pip install "
        f"'vllm=={SUPPORTED[-1]}.*'`"
    )


def register() -> None:
    """Registers both halves of the engine by name. vLLM imports them only if they are chosen."""
    try:
        from vllm.distributed.weight_transfer import factory

        halves = [
            (factory.WeightTransferEngineFactory, "_engine", "RankmeshEngine"),
            (factory.WeightTransferTrainerFactory, "trainer_engine", "RankmeshTrainerEngine"),
        ]
        for registry, module, name in halves:
            registry.register_engine("rankmesh", f"rankmesh.vllm.{module}", name)
    except (ImportError, AttributeError, TypeError):
        if (why := why_unsupported()) is None:
            raise
        # An exception would also stop a vLLM that has no use for the engine.
        logging.getLogger("rankmesh").warning(why)
