# One search on Kubernetes, with GPU workers that scale from zero. See docs/kubernetes.md.
# Fill in IMAGE and the entrypoint, and then run `kubectl apply -f cluster/rayjob.yaml`.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tunekit
spec:
  entrypoint: tunekit search classification --data /volume/photos search.time=2h
  backoffLimit: 2  # After a failure, a new cluster runs the same command, which resumes the search.
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}  # Its cores are for the driver, and no trial runs on it.
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: head
              image: &image IMAGE
              env:
                - {name: TUNEKIT_STORAGE, value: /volume/runs}
                - {name: TUNEKIT_CACHE, value: /volume/cache}
                - {name: HF_HOME, value: /volume/huggingface}
                - {name: MLFLOW_TRACKING_URI, value: "sqlite:////volume/mlflow.db"}
                - {name: OMP_NUM_THREADS, value: "4"}  # Ray would give the driver one thread.
              resources:
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts:
                - {name: volume, mountPath: /volume}
          volumes:
            - name: volume  # Only the head mounts it, so it need not be shared between nodes.
              persistentVolumeClaim: {claimName: tunekit}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: worker
                image: *image
                resources:
                  limits: {cpu: "7", memory: 24Gi, nvidia.com/gpu: "1"}
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
