"""The long checks of a GPU target: ACL's whole precommit depthwise matrix, and a pairwise cover of the nightly suites.

Usage: python benchmarks/gpu_suites.py depthwise|nightly [--target opencl] [--device ssh://board] [--part 2/8]
"""

import argparse
import itertools
import random
import sys
from collections import defaultdict

import tvmops
from tvmops import testing
from tvmops.runtime.devices import open_device

# Channels, multiplier, N0, and whether the weights are an image.
VARIANTS = [(15, 1, 2, 0), (15, 1, 4, 0), (15, 3, 1, 0), (16, 1, 4, 1)]
AXES = {
    "dtype": ("float32", "float16"),
    "kernel": [(1, 1), (3, 1), (5, 5)],
    "dilation": (1, 3),
    "stride": [(1, 1), (2, 3)],
    "padding": ("same", "valid"),
    "activation": [None, (0.5, 6)],
}


def depthwise_matrix(target):
    """Each operator, with the knobs that ACL fixes and the columns (its M0) that it prefers."""
    for (channels, multiplier, lanes, image), batch, width in itertools.product(VARIANTS, (1, 2), (1, 33)):
        if image and not target.gpu.has_images:
            continue
        for values in itertools.product(*AXES.values()):
            op = tvmops.DepthwiseConv2d(
                (batch, 19, width, channels), multiplier=multiplier, **dict(zip(AXES, values, strict=True))
            )
            yield op, {"lanes": lanes, "image": image}, 8 if op.stride[1] == op.dilation[1] == 1 else 1


def config_with(op, target, knobs, columns):
    fitting = (config for config in tvmops.configs(op, target) if all(config[name] == knobs[name] for name in knobs))
    return min(fitting, key=lambda config: abs(config["pixels"] - columns))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=("depthwise", "nightly"))
    parser.add_argument("--target", default="opencl")
    parser.add_argument("--device")
    parser.add_argument("--part", default="1/1", help="run only this part of so many")
    options = parser.parse_args()
    part, parts = map(int, options.part.split("/"))
    with open_device(options.device, options.target) as device:
        target, by_config = device.resolve(options.target), defaultdict(list)
        if options.suite == "depthwise":
            cases = list(depthwise_matrix(target))
            for op, *wanted in cases[(part - 1) * len(cases) // parts : part * len(cases) // parts]:
                by_config[config_with(op, target, *wanted)].append(testing.DepthwiseTester(op))
        else:
            rng = random.Random(0)
            for tester in testing.pairwise(testing.suite("nightly"))[part - 1 :: parts]:
                tester.at_random = rng.random() < 0.5
                by_config[None].append(tester)
        failures = [
            failure
            for config, testers in by_config.items()
            for failure in testing.validate(testers, target, device, config=config)
        ]
    print(*failures, f"{sum(map(len, by_config.values())) - len(failures)} passed, {len(failures)} failed", sep="\n")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
