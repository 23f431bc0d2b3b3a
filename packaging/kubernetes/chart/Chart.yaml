apiVersion: v2
name: cordon
description: Sandboxes for AI agents, behind E2B's API
type: application
version: 0.2.0
kubeVersion: ">= 1.30.0-0"
