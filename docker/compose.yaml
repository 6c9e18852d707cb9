# A Ray head, GPU workers, MLflow and PostgreSQL on one host. docs/clusters.md shows how to use it.
name: pbtune

# Only the head builds the image: services that build one tag together get in each other's way.
x-image: &image
  image: pbtune:${PBTUNE_IMAGE:-cuda}
  pull_policy: never
  init: true

x-node: &node
  <<: *image
  # Each node's --object-store-memory must fit in here. Ray would take 30% of the memory, and then fall back to disk.
  shm_size: 2gb
  environment: &ray
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set RAY_AUTH_TOKEN in docker/.env to a long random text}
    RAY_ADDRESS: head:6379

x-worker: &worker
  <<: *node
  command: ray start --block --address head:6379 --object-store-memory 2000000000
  restart: unless-stopped
  depends_on:
    head: {condition: service_healthy}

services:
  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in docker/.env to a long random text}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username mlflow
      interval: 3s
      retries: 20

  mlflow:
    <<: *image
    command: >-
      mlflow server --host 0.0.0.0 --port 5000 --workers 2
      --allowed-hosts mlflow:5000,localhost:5000,127.0.0.1:5000
      --backend-store-uri postgresql+psycopg2://mlflow@postgres/mlflow
      --artifacts-destination /artifacts
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in docker/.env to a long random text}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports:
      - 127.0.0.1:5000:5000
    volumes:
      - artifacts:/artifacts
    depends_on:
      postgres: {condition: service_healthy}

  head:
    <<: *node
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: ${PBTUNE_IMAGE:-cuda}
    command: ray start --block --head --port 6379 --num-cpus 0 --dashboard-host 0.0.0.0 --object-store-memory 2000000000
    environment:
      <<: *ray
      MLFLOW_TRACKING_URI: http://mlflow:5000
    # The driver runs here, and nothing else touches the workspace.
    volumes:
      - workspace:/workspace
    ports:
      - 127.0.0.1:8265:8265
    healthcheck:
      test: ray health-check --address head:6379
      interval: 5s
      timeout: 20s
      retries: 20

  # One worker has all the GPUs, and Ray shares them out. Docker would give every replica the same ones, so the fixed
  # name forbids a second.
  worker:
    <<: *worker
    container_name: ${COMPOSE_PROJECT_NAME:-pbtune}-worker
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: ${PBTUNE_GPUS:-all}
              capabilities: [gpu]

  cpu-worker:
    <<: *worker
    profiles: [cpu]

volumes:
  artifacts:
  postgres:
  workspace:
