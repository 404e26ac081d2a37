apiVersion: v2
name: forebay
description: Collects and replays experience for reinforcement learning
type: application
version: 0.2.0
appVersion: "0.2.0"
# gRPC probes.
kubeVersion: ">=1.27.0-0"
