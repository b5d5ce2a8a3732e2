"""An extension of vLLM's workers, which records what passes through the model's own loader."""

import os


class WatchedWorker:
    def watch_loader(self):
        model = self.model_runner.get_model()
        load_weights, self.loader_calls = model.load_weights, []

        def record(weights):
            weights = list(weights)
            self.loader_calls.append([tensor.nbytes for _, tensor in weights])
            return load_weights(weights)

        model.load_weights = record

    def take_loader_calls(self):
        """Returns the sizes of the tensors in each call since the last time."""
        calls, self.loader_calls = self.loader_calls, []
        return calls

    def process_id(self):
        return os.getpid()
