apiVersion: v2
name: tokengap
description: A pass-through proxy for LLM servers that says who caused each gap between tokens
type: application
version: 0.3.0
appVersion: "0.3.0"
kubeVersion: ">=1.27.0-0"
