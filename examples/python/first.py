import torch

import regroup.torch


class Model(regroup.torch.Actor):
    def __init__(self) -> None:
        self.table = self.weights("table", lambda: torch.nn.Embedding(1000, 4))  # outlives workers

    def embed(self, token: int) -> torch.Tensor:
        return self.table(torch.tensor(token, device=self.device))


with regroup.World() as world:
    model = world.spawn(Model)
    bad, good = model.embed(5000), model.embed(7)  # on a GPU, the first kills its CUDA context
    print(good.result(), bad.exception(), sep="\n")  # and fails alone
