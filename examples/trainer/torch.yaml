# A TrainJob on the stock runtime for PyTorch: two nodes with two processes each.
# From the top of the repository: ganger run examples/trainer/torch.yaml
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: two-nodes
spec:
  runtimeRef:
    name: torch-distributed
  trainer:
    numNodes: 2
    numProcPerNode: 2
    command: [torchrun, examples/pytorch/train.py]
    resourcesPerNode:
      requests: {cpu: 1, memory: 1Gi}
