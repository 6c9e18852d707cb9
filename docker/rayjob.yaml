# A study as a RayJob, for KubeRay 1.6. It needs the image in your registry, a ReadWriteMany claim `pbtune-workspace`
# with working file locks, an MLflow service, and a token:
#   kubectl create secret generic pbtune-ray --from-literal=auth_token="$(openssl rand -hex 32)"
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: pbtune-paper-mnist
spec:
  # A retry finds the study's folder, and resumes it.
  entrypoint: >-
    sh -c 'if [ -d /workspace/runs/paper-mnist ]; then pbtune resume /workspace/runs/paper-mnist --wait;
    else pbtune run /opt/pbtune/studies/paper-mnist.yaml --workspace /workspace/runs --wait; fi'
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
          securityContext: {fsGroup: 1000}
          containers:
            - name: head
              image: registry.example/pbtune:cuda
              env:
                - {name: MLFLOW_TRACKING_URI, value: "http://mlflow:5000"}
              resources:
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: workspace, mountPath: /workspace}
          volumes:
            - name: workspace
              persistentVolumeClaim: {claimName: pbtune-workspace}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            securityContext: {fsGroup: 1000}
            containers:
              - name: worker
                image: registry.example/pbtune:cuda
                resources:
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: 1}
                volumeMounts:
                  - {name: workspace, mountPath: /workspace}
            volumes:
              - name: workspace
                persistentVolumeClaim: {claimName: pbtune-workspace}
