"""What a CPU can show of the code for GPUs: on fake CUDA tensors, and with the driver's answers made up."""

import copy
import gc
import threading
import time
import weakref
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode

import shapebias
import synthgen
from helpers import TINY, cli, model_with_dropout, plan_of, refuses, succeeds, train, trainer_of, weights
from shapebias.data.images import SizedImages
from shapebias.data.schemes import STEPS
from shapebias.models import cpu, inference
from shapebias.models.build import Architecture
from shapebias.models.precision import mixed_precision
from shapebias.studies import dispatch
from shapebias.studies.dispatch import local_devices
from shapebias.training import sharing
from shapebias.training import train as train_module
from shapebias.training import trainer as trainer_module
from shapebias.training.ranks import Ranks
from shapebias.training.trainer import Trainer
from synthgen.generators.stylegan import sampler
from synthgen.generators.stylegan.dense import Synthesis
from synthgen.support import devices, gpus

CUDA = torch.device("cuda:0")
EVERY_STEP = "+".join(step for step in STEPS if step != "shift")


@pytest.fixture
def fake_cuda(monkeypatch):
    """Tensors that say they are on cuda:0. Mixing devices raises, and so does asking for a value."""

    def apply(module, convert, recurse=True):
        for part in module.modules():
            for name, value in part.named_parameters(recurse=False):
                part._parameters[name] = torch.nn.Parameter(convert(value.detach()), value.requires_grad)
            for name, value in part.named_buffers(recurse=False):
                part._buffers[name] = convert(value)
        return module

    monkeypatch.setattr(torch.nn.Module, "_apply", apply)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (2**34, 2**34))
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda *_, **__: True)
    monkeypatch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    return FakeTensorMode(allow_non_fake_inputs=True)


def test_fake_tensors_catch_mixed_devices_and_waits(fake_cuda):
    with fake_cuda:
        values = torch.ones(2, device=CUDA)
        with pytest.raises(Exception, match="device"):
            values + torch.ones(2)
        with pytest.raises(Exception, match="_local_scalar_dense"):
            values.sum().item()


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "resnet18", "projector": "mlp", "augment": EVERY_STEP},
        {"model": "vit-p8", "objective": "supervised", "stream": "on", "precision": "bfloat16"},
        {"model": "convnet", "recipe": "quick"},
        {"model": "convnet", "objective": "supervised", "mixup": 0.8, "cutmix": 1.0, "label_smoothing": 0.1},
    ],
)
def test_a_steps_loss_stays_on_the_gpu_and_waits_for_nothing(fake_cuda, shapes, settings):
    job = shapebias.Job.of(shapes, **TINY | settings)
    plan = plan_of(job)
    network = plan.initial_network()
    with fake_cuda, torch.no_grad():
        trainer = Trainer(plan, network, job.execution, Ranks(CUDA))
        next(trainer.feed.steps(1))
        loss = trainer.loss(*trainer.feed.next_batch())
    assert (loss.device, loss.dtype, loss.shape) == (CUDA, torch.float32, ())
    assert trainer.steps_until_capture > 0 and trainer.optimiser.parts[-1].inner.defaults["capturable"]
    rates = [trainer.feed.shares, *(part.rate for part in trainer.optimiser.parts)]
    assert {(rate.device, rate.dtype) for rate in rates} == {(CUDA, torch.float32)}


@pytest.mark.parametrize("model", ["resnet18", "vit-p8"])
def test_a_backward_pass_waits_for_nothing(leaves, model):
    trainer = trainer_of(leaves, "meta", model=model)
    trainer.loss(*trainer.feed.next_batch()).backward()
    assert all(values.grad.is_meta for values in trainer.optimiser.parameters.values())


@pytest.mark.parametrize("model", ["resnet18", "vit-p8"])
def test_inference_stays_on_the_gpu(fake_cuda, model, monkeypatch):
    encoder = shapebias.load_encoder(Architecture.named(model, 32).build())
    monkeypatch.setattr(cpu.copy, "deepcopy", lambda model: model)  # real tensors can't be copied among fake ones
    with fake_cuda, torch.no_grad(), inference.prepared(encoder, 32, CUDA) as network:
        assert network(inference.normalised(np.zeros((2, 32, 32, 1), np.uint8), encoder, CUDA)).device == CUDA


def test_the_dense_stylegan_stays_on_the_gpu(fake_cuda):
    drawn = sampler.draw_weights(np.random.default_rng(0), 16)
    with fake_cuda:
        network = Synthesis(drawn, CUDA, torch.bfloat16)
        images = network(torch.zeros(2, network.latent_count, 512, device=CUDA))
    assert (images.device, images.dtype, images.shape) == (CUDA, torch.float32, (2, 3, 16, 16))


@pytest.mark.parametrize("name", ["test_efficientnet", "regnetx_002", "mobilenetv3_small_050"])
def test_synchronised_batch_norm_is_the_same_network(name):
    model, images = timm.create_model(name).eval(), torch.randn(2, 3, 32, 32)
    converted = Ranks(CUDA, count=2).synchronised(copy.deepcopy(model)).eval()
    assert any(isinstance(layer, torch.nn.SyncBatchNorm) for layer in converted.modules())
    assert torch.equal(converted(images), model(images)) and converted.state_dict().keys() == model.state_dict().keys()


def test_ranks_wait_for_a_slow_leader(monkeypatch):
    given = {}
    monkeypatch.setenv("LOCAL_RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(
        torch.distributed, "init_process_group", lambda backend, **options: given.update(options) or 1 / 0
    )
    with pytest.raises(ZeroDivisionError):
        Ranks.join("cpu")
    assert given["timeout"] >= timedelta(days=1)


@pytest.mark.parametrize("settings", [{}, {"compile": "on"}, {"lr": 1e12, "weight_decay": 10}])
def test_a_run_that_has_ended_frees_its_trainer_without_the_collector(leaves, settings, monkeypatch, traced):
    train(leaves, "warm", compile=settings.get("compile", "off"))  # torch's lazy imports keep the frames above them
    alive, start = [], Trainer.__init__

    def noted(self, *arguments):
        start(self, *arguments)
        alive.extend(map(weakref.ref, (self, self.feed.images, self.optimiser.parts[0].inner)))

    monkeypatch.setattr(Trainer, "__init__", noted)
    gc.disable()
    try:
        (result,) = shapebias.train_together([shapebias.Job.of(leaves, "run", **TINY | settings)])
        assert isinstance(result, Exception) == ("lr" in settings)
        assert [reference() for reference in alive] == [None] * 3
    finally:
        gc.enable()


@pytest.fixture
def machine(monkeypatch):
    def describe(*, starts, count, built=True, driver=535, capability=(8, 6)):
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
        monkeypatch.setattr(gpus, "_listed_card", lambda: gpus.Card(driver, capability))
        answers = {
            "is_available": starts,
            "device_count": count,
            "current_device": 0,
            "get_device_capability": capability,
            "get_arch_list": ["sm_75", "sm_80", "sm_90a", "sm_100", "compute_120"],
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)

    return describe


@pytest.mark.parametrize(
    ("facts", "remedy"),
    [
        ({"starts": False, "count": 2}, "cu126 wheel (see pytorch.org/get-started), or"),
        ({"starts": False, "count": 1, "driver": 470}, "driver 525 or later"),
        ({"starts": False, "count": 1, "driver": 570, "capability": (12, 0)}, "driver 580 or later"),
        ({"starts": False, "count": 0, "built": False, "driver": 580}, "without CUDA: install torch's cu130"),
        ({"starts": True, "count": 2, "driver": 580, "capability": (7, 0)}, "capability 7.0: install torch's cu126"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_an_error_that_names_the_wheel(machine, leaves, facts, remedy):
    machine(**facts)
    refuses(remedy, "shapebias", "train", "--data", leaves)
    refuses(remedy, "synthgen", "stylegan", "--prior", "random")
    with pytest.raises(synthgen.InputError, match="wheel"):
        local_devices("auto")
    assert devices.choose_device("cpu").type == "cpu" and not list(Path().iterdir())


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (9, 0), (10, 3), (13, 0)])
def test_usable_gpus_are_all_listed(machine, capability):
    machine(starts=True, count=2, capability=capability)
    assert local_devices("auto") == ["cuda:0", "cuda:1"]


@pytest.mark.parametrize(("gibibytes", "places"), [(2, 1), (16, 5), (64, 8)])
def test_each_core_gets_a_run_as_far_as_memory_goes(monkeypatch, gibibytes, places):
    monkeypatch.setattr(dispatch, "available_cores", lambda: 8)
    monkeypatch.setattr(dispatch.os, "sysconf", {"SC_PHYS_PAGES": gibibytes * 2**18, "SC_PAGE_SIZE": 2**12}.get)
    assert local_devices("cpu:all") == ["cpu"] * places


def test_hidden_gpus_are_no_error(machine, monkeypatch):
    machine(starts=False, count=0, built=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.choose_device().type != "cuda"


def test_the_device_and_precision_are_printed(leaves, shapes):
    lines = [
        ("shapebias", "train", "--data", leaves, "--model", "timm:test_resnet", "--epochs", 0, "--out", "run"),
        ("synthgen", "stylegan", "--prior", "random", "--n", 1, "--size", 8),
    ]
    for line in lines:
        assert "on cpu in bfloat16" in cli(*line, "--device", "cpu", "--precision", "bfloat16").stderr
    assert "on cpu in float32" in cli("shapebias", "eval", "run", "--stimuli", shapes, "--device", "cpu").stderr


@pytest.fixture
def traced(monkeypatch):
    """torch.compile traces as usual, and then runs the graph as it is. Returns the graphs."""
    graphs, compile_for_real = [], torch.compile

    def backend(graph, inputs):
        graphs.append(len(graph.graph.nodes))
        return graph.forward

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", lambda loss, **more: compile_for_real(loss, backend=backend, **more))
    return graphs


def test_a_compiled_run_is_one_graph_and_loads_eagerly(leaves, traced):
    settings = {"model": "timm:test_vit", "augment": "simclr+jitter+rotate+cutout+noise+sobel"}
    compiled, eager = (train(leaves, mode, compile=mode, **settings) for mode in ("on", "off"))
    assert compiled.metrics()[1]["loss"] == pytest.approx(eager.metrics()[1]["loss"], abs=1e-5)
    assert compiled.encoder().size == 32 and len(traced) == 1


def test_the_ninth_configuration_is_compiled_too(leaves, traced, monkeypatch):
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 4))
    network.num_features = 4
    monkeypatch.setattr(Architecture, "build", lambda *_: copy.deepcopy(network))
    for batch in range(2, 12):
        trainer = trainer_of(leaves, compile="on", batch_size=batch, images=2 * batch, size=8, augment="none")
        for _ in trainer.feed.steps(1):
            trainer.step()
    assert len(traced) == 10


@pytest.mark.parametrize("failing", ["compile", "forward", "backward"])
def test_a_failed_compile_goes_on_with_the_same_batches_and_state(leaves, failing, monkeypatch, messages):
    def fail(*_, **__):
        raise RuntimeError("Python.h: No such file or directory")

    def compile_badly(loss, **_):
        def compiled(*batch):
            result = loss(*batch)  # it has moved BatchNorm's statistics, and drawn for dropout
            result.register_hook(fail)
            return fail() if failing == "forward" else result

        return fail() if failing == "compile" else compiled

    settings = {"model": model_with_dropout(), "precision": "bfloat16", "images": 32}
    plain = train(leaves, "plain", compile="off", **settings)
    monkeypatch.setattr(torch, "compile", compile_badly)
    monkeypatch.setattr(trainer_module, "worth_compiling", lambda *_: True)
    assert weights(train(leaves, "auto", **settings)) == weights(plain)
    assert sum("runs uncompiled (Python.h" in message for message in messages) == 1
    with pytest.raises(synthgen.InputError, match=r"Python\.h.*leave out --compile on"):
        train(leaves, "on", compile="on", **settings)


@pytest.mark.parametrize("fails", [False, True])
def test_a_capture_uses_no_batch_whether_it_fails_or_not(leaves, fails, monkeypatch, messages):
    trainer, plain, replays = trainer_of(leaves), trainer_of(leaves), []

    @contextmanager
    def capture(graph, **_):
        """As on a GPU, what is captured has not run."""
        tensors = [*trainer.state().values(), trainer.feed.position, trainer.loss_sum]
        before = [tensor.clone() for tensor in tensors]
        yield
        for tensor, value in zip(tensors, before, strict=True):
            tensor.copy_(value)
        if fails:
            raise RuntimeError("operation not permitted when stream is capturing")

    class Graph:
        def replay(self):
            replays.append(trainer.eager_step())

    for name, fake in {"CUDAGraph": Graph, "graph": capture, "current_stream": lambda: None}.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    trainer.steps_until_capture = 3
    for _ in zip(trainer.feed.steps(1), plain.feed.steps(1), strict=True):
        trainer.step()
        plain.step()
    assert all(torch.equal(values, plain.state()[name]) for name, values in trainer.state().items())
    assert (len(replays), any("can't be captured" in message for message in messages)) == (0 if fails else 3, fails)


def test_runs_are_grouped_by_memory():
    data = synthgen.generate(synthgen.Atoms(n=64, classes=2), "data")

    def groups(models, gigabytes):
        jobs = [shapebias.Job.of(data, model=m, objective=o) for m in models for o in ("supervised", "simclr")]
        needs = {i: sharing.memory_needed(plan_of(job), torch.float32, gigabytes * 10**9) for i, job in enumerate(jobs)}
        return sharing.fitting_groups(needs, gigabytes * 10**9), sum(needs.values())

    found, total = groups(["vit-p8", "vit-p16"], 16)
    # A token keeps 16 widths of float32 in each of 7 layers, and attention's weights on top where they are formed.
    assert 1 < total / (3 * 64 * (65 + 257) * 16 * 512 * 4 * 7) < 2
    assert len(found) > 1 and sorted(index for group in found for index in group) == [0, 1, 2, 3]
    assert groups(["vit-p8", "vit-p16"], 80)[0] == groups(["resnet18", "resnet18"], 16)[0] == [[0, 1, 2, 3]]


def test_a_run_that_runs_out_of_memory_in_company_is_tried_again_alone(leaves, monkeypatch):
    settings, company = TINY | {"model": "resnet18", "images": 32}, []
    alone, step, take_turns = (
        weights(shapebias.train(leaves, "alone", **settings)),
        Trainer.step,
        train_module.take_turns,
    )

    def crowded_step(self):
        if self.plan.seed == 2 or (company[-1] > 1 and self.plan.seed == 0):
            raise torch.OutOfMemoryError("CUDA out of memory")
        step(self)

    monkeypatch.setattr(Trainer, "step", crowded_step)
    monkeypatch.setattr(
        train_module, "take_turns", lambda runs, device: company.append(len(runs)) or take_turns(runs, device)
    )
    first, second, third = shapebias.train_together(
        [shapebias.Job.of(leaves, f"{n}", seed=n, **settings) for n in range(3)]
    )
    assert weights(first) == alone != weights(second) and isinstance(third, torch.OutOfMemoryError)
    assert company == [3, 1, 1]


def test_one_thread_at_a_time_calls_apples_gpu(monkeypatch):
    inside, most = set(), []

    def called(*_, **__):
        inside.add(threading.get_ident())
        time.sleep(0.01)
        most.append(len(inside))
        inside.discard(threading.get_ident())

    class OnDevice:
        def __getitem__(self, _):
            return called() or self

        def contiguous(self):
            return called() or self

        def cpu(self):
            return called() or torch.randn(100, 3, 8, 8)

    class Network:
        latent_count, __init__ = 1, called

        def __call__(self, latents):
            return called() or OnDevice()

    monkeypatch.setattr(sampler, "choose_device", lambda name: torch.device("mps"))
    monkeypatch.setattr(sampler, "draw_weights", lambda *_: {})
    monkeypatch.setattr(sampler, "Synthesis", Network)
    monkeypatch.setattr(torch.Tensor, "to", called)
    synthgen.generate(synthgen.StyleGAN(prior="random", n=1600, size=8), "out", workers=4)
    assert len(most) > 80 and max(most) == 1


def test_auto_precision_is_that_of_the_stored_dataset(monkeypatch):
    Path("recipe.toml").write_text('[[parts]]\ngenerator = "stylegan"\nprior = "random"\n')
    for source in (synthgen.StyleGAN(prior="random", n=8, size=8), synthgen.Mix(recipe="recipe.toml", n=8, size=8)):
        for precision, other in (("float32", "bfloat16"), ("bfloat16", "float32")):
            out = Path(source.name, precision)
            made = synthgen.generate(source.on("cpu", precision), out, shard_size=4)
            (out / "shard-00001.h5").unlink()
            assert synthgen.generate(source.on("cpu"), out).checksum == made.checksum
            with pytest.raises(synthgen.InputError, match="another dataset"):
                synthgen.generate(source.on("cpu", other), out)


def test_a_studys_device_and_precision_reach_generators_and_attention(monkeypatch):
    Path("study.toml").write_text("""
        datasets.random = { generator = "stylegan", prior = "random", n = 4, size = 16 }
        experiments.look = { figure = "attention", data = "random", model = "vit-p8", size = 16 }
    """)
    monkeypatch.setattr(devices, "unseen_gpu_fault", lambda: "`auto` was asked for")
    line = ("shapebias", "study", "run", "study.toml", "--device", "cpu", "--precision")
    succeeds(*line, "bfloat16")
    succeeds(*line, "float32")
    (folder,) = Path("studies/study/data").iterdir()
    assert synthgen.open_dataset(folder).manifest.identity["precision"] == "bfloat16"


def test_float32_is_never_tf32(leaves, shapes):
    seen = set()

    class Watch(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            if function is torch.conv2d:  # the compiler reads the old switch, which fails if the two disagree
                seen.add((torch.backends.cudnn.allow_tf32, torch.backends.cudnn.conv.fp32_precision))
            return function(*arguments, **options or {})

    layer = torch.nn.Conv2d(3, 4, 3)
    with Watch():
        train(leaves, "run", images=16)
        shapebias.Encoder(lambda x: layer(x)).encode(SizedImages(np.zeros((1, 8, 8, 3), np.uint8), 8), "cpu")
        with synthgen.StyleGAN(prior="random").rendering():
            layer(torch.ones(3, 3, 3))
    assert seen == {(False, "ieee")} and torch.backends.cudnn.allow_tf32


def test_bfloat16_on_16_px_gives_the_same_finite_weights_each_time(leaves):
    runs = [train(leaves, f"{n}", model="resnet18", size=16, images=48, precision="bfloat16") for n in range(3)]
    assert len(set(map(weights, runs))) == 1


@pytest.mark.parametrize(("side", "kernel", "stride"), [(1, 3, 2), (1, 7, 2), (2, 3, 4), (3, 7, 4), (2, 3, 2)])
def test_bfloat16_gradients_on_tiny_maps_are_those_of_float32(side, kernel, stride):
    layer, x = torch.nn.Conv2d(64, 64, kernel, stride, kernel // 2), torch.randn(16, 64, side, side)
    gradients = []
    for precision in (nullcontext(), mixed_precision(x.device, torch.bfloat16)):
        torch.full((10**6,), torch.nan)  # the fault reads memory that was freed
        with precision:
            output = layer(x)
        gradients += torch.autograd.grad(output.float().square().sum(), layer.weight)
    assert (gradients[0] - gradients[1]).norm() < 0.02 * gradients[0].norm()


def test_inference_works_without_torchs_private_operations(monkeypatch):
    model, images = timm.create_model("test_resnet").eval(), torch.randn(2, 3, 32, 32)
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    monkeypatch.setattr(cpu, "_packing_works", cpu._packing_works.__wrapped__)
    fast = cpu.inference_copy(model, images.device)(images.contiguous(memory_format=torch.channels_last))
    assert torch.allclose(fast, model(images), atol=1e-4)
