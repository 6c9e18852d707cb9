# A study as a RayJob, for KubeRay 1.6, with its workspace in a bucket. docs/clusters.md lists what it needs.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: pbtune-paper-mnist
spec:
  # A retry has a new head, which finds the study in the bucket and resumes it.
  entrypoint: pbtune run /opt/pbtune/studies/paper-mnist.yaml --workspace s3://BUCKET/runs --resume --wait
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  submissionMode: SidecarMode
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    authOptions:
      mode: token
      secretName: pbtune-ray
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          restartPolicy: Never
          # In place of the Secret below, a service account that may use the bucket:
          # serviceAccountName: pbtune
          securityContext: {runAsNonRoot: true}
          containers:
            - name: head
              image: registry.example/pbtune:cuda
              env:
                - {name: MLFLOW_TRACKING_URI, value: "http://mlflow:5000"}
              envFrom:
                - secretRef: {name: pbtune-bucket, optional: true}
              resources:
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            securityContext: {runAsNonRoot: true}
            containers:
              - name: worker
                image: registry.example/pbtune:cuda
                resources:
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: 1}
