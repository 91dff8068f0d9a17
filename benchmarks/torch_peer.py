"""The published training steps in PyTorch, as the peer that `steps.py` times.

`eager` is the way of the papers' code: float32, one kernel at a time, CUT's keys from a second encoder pass.
`tuned` is an expert's: channels last, torch.compile, fused Adam, batched passes, keys reused and, on a GPU, bfloat16
and one CUDA graph for the whole step. Inputs are random and already on the device, and there is no image pool.

    python benchmarks/torch_peer.py METHOD eager|tuned|compile BATCH SIZE
    python benchmarks/torch_peer.py translate FOLDER ZIP

`compile` only fills torch.compile's cache. `translate` takes photos through CycleGAN's generator, with random weights.
"""

import importlib
import statistics
import sys
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"
Step = Callable[[], None]


class Norm(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        if torch.compiler.is_compiling():  # the built-in one would leave the channels-last layout
            variance, mean = torch.var_mean(x.float(), (2, 3), correction=0, keepdim=True)
            return ((x - mean) * (variance + 1e-5).rsqrt()).to(x.dtype)
        return functional.instance_norm(x)


class Blur(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        line = torch.tensor([1.0, 2.0, 1.0]) / 4
        self.register_buffer("filter", torch.outer(line, line).repeat(channels, 1, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        x = functional.pad(x, (1, 1, 1, 1), "reflect")
        if GPU and torch.compiler.is_compiling():  # the same filter, in a form that fuses
            return functional.avg_pool2d(functional.avg_pool2d(x, 2, 1), 2)
        return functional.conv2d(x, self.filter, stride=2, groups=len(self.filter))


class Doubled(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(DEVICE, enabled=False):
            return functional.interpolate(x, scale_factor=2, mode="bilinear")


class Block(nn.Sequential):
    def __init__(self) -> None:
        first, second = (nn.Conv2d(256, 256, 3, padding=1, padding_mode="reflect") for _ in range(2))
        super().__init__(first, Norm(), nn.ReLU(), second, Norm())

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class ResNet(nn.Sequential):
    TAPS = (0, 4, 8, 12, 16)

    def __init__(self, blur: bool) -> None:
        layers = [nn.ReflectionPad2d(3), nn.Conv2d(3, 64, 7), Norm(), nn.ReLU()]
        for n in (64, 128):
            layers += [nn.Conv2d(n, 2 * n, 3, 2 - blur, 1), Norm(), nn.ReLU()] + [Blur(2 * n)] * blur
        layers += [Block() for _ in range(9)]
        for n in (128, 64):
            layers += [Doubled(), nn.Conv2d(2 * n, n, 3, 1, 1)] if blur else [nn.ConvTranspose2d(2 * n, n, 3, 2, 1, 1)]
            layers += [Norm(), nn.ReLU()]
        super().__init__(*layers, nn.ReflectionPad2d(3), nn.Conv2d(64, 3, 7), nn.Tanh())

    def tapped(self, x: Tensor, whole: bool) -> tuple[Tensor, list[Tensor]]:
        states = [x := layer(x) for layer in list(self)[: None if whole else self.TAPS[-1] + 1]]
        return x, [states[index] for index in self.TAPS]


def patch_gan(blur: bool) -> nn.Module:
    layers = []
    for a, b in ((3, 64), (64, 128), (128, 256), (256, 512)):
        halves = b < 512
        layers += [nn.Conv2d(a, b, 4, 2 if halves and not blur else 1, 1), *[Norm()] * (a > 3), nn.LeakyReLU(0.2)]
        layers += [Blur(b)] * (halves and blur)
    return nn.Sequential(*layers, nn.Conv2d(512, 1, 4, 1, 1))


class Trainer:
    def __init__(self, tuned: bool) -> None:
        self.tuned, self.layout = tuned, torch.channels_last if tuned else torch.contiguous_format

    def pictures(self, batch: int, size: int) -> Tensor:
        return (2 * torch.rand(batch, 3, size, size, device=DEVICE) - 1).contiguous(memory_format=self.layout)

    def optimiser(self, *networks: nn.Module) -> Callable[[Tensor], None]:
        weights = list(nn.ModuleList(networks).to(DEVICE, memory_format=self.layout).parameters())
        adam = torch.optim.Adam(weights, 2e-4, (0.5, 0.999), fused=self.tuned or None, capturable=self.tuned and GPU)

        def descend(loss: Tensor) -> None:
            adam.zero_grad()
            loss.backward(inputs=weights)
            adam.step()

        return descend

    def compiled(self, function: Any) -> Any:
        if not self.tuned:
            return function
        autocast = torch.autocast(DEVICE, torch.bfloat16, enabled=GPU, cache_enabled=False)
        return autocast(torch.compile(function, dynamic=False))


def squared(logits: Tensor, label: int) -> Tensor:
    return ((logits.float() - label) ** 2).mean()


def critic_loss(d: nn.Module, real: Tensor, fake: Tensor) -> Tensor:
    return 0.5 * (squared(d(real), 1) + squared(d(fake), 0))


def cut(t: Trainer, batch: int, size: int, identity: bool = True) -> Step:
    photos, paintings, g, d = t.pictures(batch, size), t.pictures(batch, size), ResNet(True), patch_gan(True)
    mlps = [nn.Sequential(nn.Linear(n, 256), nn.ReLU(), nn.Linear(256, 256)) for n in (3, 128, 256, 256, 256)]
    update_g, update_d = t.optimiser(g, *mlps), t.optimiser(d)
    inputs = torch.cat([photos, paintings]) if identity else photos

    def nce(queries: list[Tensor], keys: list[Tensor]) -> Tensor:
        terms = []
        for mlp, query, key in zip(mlps, queries, keys, strict=True):
            area = query.shape[2] * query.shape[3]
            places = torch.rand(area, device=DEVICE).topk(min(256, area)).indices
            query, key = (functional.normalize(mlp(x.flatten(2).mT[:, places]).float(), dim=2) for x in (query, key))
            terms.append(-(query @ key.detach().mT / 0.07).float().log_softmax(2).diagonal(dim1=1, dim2=2).mean())
        return torch.stack(terms).mean()

    def translate(x: Tensor) -> tuple[Tensor, list[Tensor]]:
        outputs, taps = g.tapped(x, True)
        return outputs, [tap.detach() for tap in taps]

    def generator_loss(outputs: Tensor, keys: list[Tensor]) -> Tensor:
        if t.tuned and identity:  # FastCUT's keys come from the unflipped input, so it cannot reuse them
            return squared(d(outputs[:batch]), 1) + nce(g.tapped(outputs, False)[1], keys)
        pairs = list(zip(outputs.split(batch), inputs.split(batch), strict=True))
        terms = (nce(g.tapped(y, False)[1], [tap.detach() for tap in g.tapped(x, False)[1]]) for y, x in pairs)
        return squared(d(outputs[:batch]), 1) + sum(terms) / len(pairs)

    forward, d_loss, g_loss = map(t.compiled, (translate, critic_loss, generator_loss))

    def step() -> None:
        outputs, keys = forward(inputs)
        update_d(d_loss(d, paintings, outputs[:batch].detach()))
        update_g(g_loss(outputs, keys))

    return step


def cyclegan(t: Trainer, batch: int, size: int) -> Step:
    reals = t.pictures(batch, size), t.pictures(batch, size)
    gs, ds = [ResNet(False), ResNet(False)], [patch_gan(False), patch_gan(False)]
    update_g, update_d = t.optimiser(*gs), t.optimiser(*ds)

    def direction(g: nn.Module, back: nn.Module, d: nn.Module, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        fake, same = g(torch.cat([x, y])).split(batch) if t.tuned else (g(x), g(y))
        return squared(d(fake), 1) + 10 * (back(fake) - x).abs().mean() + 5 * (same - y).abs().mean(), fake.detach()

    g_loss, d_loss = t.compiled(direction), t.compiled(critic_loss)

    def step() -> None:
        losses, fakes = zip(*(g_loss(gs[n], gs[1 - n], ds[n], reals[n], reals[1 - n]) for n in (0, 1)), strict=True)
        update_g(losses[0] + losses[1])
        update_d(d_loss(ds[0], reals[1], fakes[0]) + d_loss(ds[1], reals[0], fakes[1]))

    return step


def dcgan(t: Trainer, batch: int, size: int) -> Step:
    real, widths = t.pictures(batch, size), [64 * min(2**n, 8) for n in range(size.bit_length() - 3)]
    g = nn.Sequential(nn.ConvTranspose2d(100, widths[-1], 4, bias=False))
    d = nn.Sequential(nn.Conv2d(3, 64, 4, 2, 1, bias=False), nn.LeakyReLU(0.2))
    for a, b in zip(widths[::-1], [*widths[-2::-1], 3], strict=True):
        g.extend([nn.BatchNorm2d(a), nn.ReLU(), nn.ConvTranspose2d(a, b, 4, 2, 1, bias=False)])
    for a, b in zip(widths, widths[1:], strict=False):  # noqa: RUF007
        d.extend([nn.Conv2d(a, b, 4, 2, 1, bias=False), nn.BatchNorm2d(b), nn.LeakyReLU(0.2)])
    update_g, update_d = (
        t.optimiser(g.append(nn.Tanh())),
        t.optimiser(d.append(nn.Conv2d(widths[-1], 1, 4, bias=False))),
    )
    generate = t.compiled(lambda z: g(z))
    d_loss = t.compiled(
        lambda fake: (functional.softplus(-d(real).float()) + functional.softplus(d(fake).float())).mean()
    )
    g_loss = t.compiled(lambda fake: functional.softplus(-d(fake).float()).mean())

    def step() -> None:
        fake = generate(torch.randn(batch, 100, 1, 1, device=DEVICE))
        update_d(d_loss(fake.detach()))
        update_g(g_loss(fake))

    return step


def milliseconds(method: str, mode: str, batch: int, size: int) -> float:
    torch.backends.cudnn.benchmark = True
    make = {"cut": cut, "fastcut": lambda *args: cut(*args, identity=False), "cyclegan": cyclegan, "dcgan": dcgan}[
        method
    ]
    step = run = make(Trainer(mode != "eager"), batch, size)
    if mode == "compile":  # beside other processes, so no timing made here may be kept
        importlib.import_module("torch._inductor.config").autotune_local_cache = False
        step()
        return 0
    if GPU and mode == "tuned":
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                step()
        torch.cuda.synchronize()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            step()
        run = graph.replay
    times, repeats = [], 20 if GPU else 1
    for _ in range(6):
        began = time.perf_counter()
        for _ in range(repeats):
            run()
        if GPU:
            torch.cuda.synchronize()
        times.append((time.perf_counter() - began) / repeats * 1e3)
    return statistics.median(times[1:])


@torch.inference_mode()
def translate(folder: str, output: str) -> None:
    g = ResNet(False).to(DEVICE, memory_format=torch.channels_last)
    with zipfile.ZipFile(output, "w") as archive:
        for path in sorted(Path(folder).iterdir()):
            x = torch.tensor(np.asarray(Image.open(path)), device=DEVICE)[None].permute(0, 3, 1, 2) / 127.5 - 1
            pixels = (g(x)[0].permute(1, 2, 0) * 127.5 + 127.5).round().byte().cpu().numpy()
            with archive.open(path.name, "w") as file:
                Image.fromarray(pixels).save(file, "JPEG", quality=95)


if __name__ == "__main__":
    if sys.argv[1] == "translate":
        translate(*sys.argv[2:])
    else:
        print(milliseconds(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])))
