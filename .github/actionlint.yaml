self-hosted-runner:
  labels: [t3000]
