#!/usr/bin/env python3
"""Runs a command on TPU slices in GKE, as a JobSet that restarts after preemption.

Example: launch/gke.py run v2 --image IMAGE --accelerator v6e --topology 8x8 -- uqa train ...
"""

import argparse
import json
import math
import re
import sys
from typing import Any

import common
import restarts

_ACCELERATORS = {
    "v4": "tpu-v4-podslice",
    "v5e": "tpu-v5-lite-podslice",
    "v5p": "tpu-v5p-slice",
    "v6e": "tpu-v6e-slice",
}
# How a pod exits after a crash that is not to use up a restart.
_NOT_COUNTED = 75


def main() -> int:
    parser = common.make_parser(__doc__)
    parser.add_argument("action", choices=["run", "logs", "delete"])
    parser.add_argument("name", type=common.resource_name)
    parser.add_argument("--namespace", help="default: that of kubectl's context")
    parser.add_argument("--image", help="built from launch/Dockerfile")
    parser.add_argument("--accelerator", type=_generation, help=", ".join(_ACCELERATORS))
    parser.add_argument("--topology", help="of one slice, such as 4x4 or 2x2x4")
    parser.add_argument("--slices", type=common.positive, default=1, help="default: 1")
    parser.add_argument("--chips-per-host", type=common.positive, default=4, help="default: 4")
    parser.add_argument("--spot", action="store_true", help="run on Spot nodes")
    parser.add_argument("--host-network", action="store_true", help="faster between slices")
    parser.add_argument("--service-account", default="default", help="of Kubernetes")
    parser.add_argument(
        "--save-seconds",
        type=common.positive,
        default=300,
        help="how long an evicted pod has to save (default: 300)",
    )
    restarts.add_flags(parser)
    options = common.parse(parser)

    kubectl = ["kubectl", *([f"--namespace={options.namespace}"] if options.namespace else [])]
    manifest = None
    if options.action == "run":
        if not (options.image and options.accelerator and options.topology):
            parser.error("run needs --image, --accelerator and --topology")
        kubectl += ["create", "--filename=-"]
        manifest = json.dumps(_jobset(options), indent=2) + "\n"
    elif options.action == "logs":
        # Any pod may hold the process that reports progress.
        kubectl += ["logs", f"--selector=jobset.sigs.k8s.io/jobset-name={options.name}"]
        kubectl += ["--follow", "--prefix", "--tail=100", "--max-log-requests=1024"]
    else:
        kubectl += ["delete", "jobset", options.name]
    return common.execute(kubectl, options.dry_run, stdin=manifest).returncode


def _generation(text: str) -> str:
    if text not in _ACCELERATORS:
        raise argparse.ArgumentTypeError(
            f"gke.py reaches {', '.join(_ACCELERATORS)}, and not {text}. For v2 and v3 use tpu.py; "
            "for TPU7x, which needs a workload policy, see docs/launching.md"
        )
    return text


def _jobset(options: argparse.Namespace) -> dict[str, Any]:
    hosts = _hosts(options.topology, options.chips_per_host)
    # A JobSet sees why a Job failed only in its message, which ends with the index of the rule.
    causes = [
        ("RestartJobSetAndIgnoreMaxRestarts", _on_condition("DisruptionTarget")),
        ("RestartJobSetAndIgnoreMaxRestarts", _on_exit(common.PREEMPTED, _NOT_COUNTED)),
        ("FailJobSet", _on_exit(*filter(None, common.FINAL))),
    ]
    rules = [
        {
            "name": f"podFailureRule{index}",
            "action": action,
            "onJobFailureReasons": ["PodFailurePolicy"],
            "onJobFailureMessagePatterns": [f"rule at index {index}$"],
        }
        for index, (action, _) in enumerate(causes)
    ]
    job = {
        "completionMode": "Indexed",
        "parallelism": hosts,
        "completions": hosts,
        # One process cannot rejoin the others, so any failure restarts them all.
        "backoffLimit": 0,
        "podFailurePolicy": {"rules": [{"action": "FailJob", **cause} for _, cause in causes]},
        "template": {"spec": _pod(options)},
    }
    return {
        "apiVersion": "jobset.x-k8s.io/v1alpha2",
        "kind": "JobSet",
        "metadata": {
            "name": options.name,
            "annotations": {
                "alpha.jobset.sigs.k8s.io/exclusive-topology": "cloud.google.com/gke-nodepool"
            },
        },
        "spec": {
            "failurePolicy": {"maxRestarts": options.max_restarts, "rules": rules},
            "replicatedJobs": [
                {"name": "slice", "replicas": options.slices, "template": {"spec": job}}
            ],
        },
    }


def _pod(options: argparse.Namespace) -> dict[str, Any]:
    command, env = common.joining(options.command)
    env |= common.CLUSTER_ENV | common.requiring("tpu", options.env) | options.env
    script = f"{restarts.shell_variables(options)}not_counted={_NOT_COUNTED}\n\n"
    script += (common.HERE / "gke_pod.sh").read_text()
    restart_count = {"fieldPath": "metadata.annotations['jobset.sigs.k8s.io/restart-attempt']"}
    nodes = {
        "cloud.google.com/gke-tpu-accelerator": _ACCELERATORS[options.accelerator],
        "cloud.google.com/gke-tpu-topology": options.topology,
    }
    if options.spot:
        nodes["cloud.google.com/gke-spot"] = "true"
    container = {
        "name": "uqa",
        "image": options.image,
        "args": [_literal(word) for word in ["bash", "-c", script, "pod", *command]],
        "env": [
            *({"name": name, "value": _literal(value)} for name, value in env.items()),
            {"name": "JOBSET_RESTARTS", "valueFrom": {"fieldRef": restart_count}},
        ],
        "resources": {"limits": {"google.com/tpu": options.chips_per_host}},
    }
    return {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": options.save_seconds,
        "serviceAccountName": options.service_account,
        "hostNetwork": options.host_network,
        "dnsPolicy": "ClusterFirstWithHostNet" if options.host_network else "ClusterFirst",
        "nodeSelector": nodes,
        "containers": [container],
    }


def _hosts(topology: str, chips_per_host: int) -> int:
    if not re.fullmatch(r"[1-9]\d*(x[1-9]\d*){1,2}", topology):
        common.fail(f"--topology must look like 4x4 or 2x2x4, not {topology}")
    hosts, left = divmod(math.prod(map(int, topology.split("x"))), chips_per_host)
    if left:
        common.fail(f"{topology} does not divide into hosts with --chips-per-host {chips_per_host}")
    return hosts


def _on_condition(condition: str) -> dict[str, Any]:
    return {"onPodConditions": [{"type": condition, "status": "True"}]}


def _on_exit(*codes: int) -> dict[str, Any]:
    return {"onExitCodes": {"operator": "In", "values": sorted(codes)}}


def _literal(text: str) -> str:
    """Kubernetes expands $(NAME), and reduces $$ to $."""
    return text.replace("$", "$$")


if __name__ == "__main__":
    sys.exit(main())
