# The API, two workers, PostgreSQL and an S3 server. docs/deploy.md says how to start it.
name: onnxkiln

x-onnxkiln: &onnxkiln
  build: ..
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 30s
  depends_on:
    database: { condition: service_healthy }
    bucket: { condition: service_completed_successfully }

x-settings: &settings
  ONNXKILN_DATABASE_URL: postgresql://onnxkiln:${POSTGRES_PASSWORD:?set it in deploy/.env}@database/onnxkiln
  ONNXKILN_STORAGE_URL: s3://onnxkiln
  ONNXKILN_S3_ENDPOINT: http://s3:8333
  ONNXKILN_S3_REGION: us-east-1
  ONNXKILN_S3_ACCESS_KEY_ID: onnxkiln
  ONNXKILN_S3_SECRET_ACCESS_KEY: ${S3_SECRET:?set it in deploy/.env}

services:
  api:
    <<: *onnxkiln
    command: [serve]
    environment:
      <<: *settings
      ONNXKILN_WORKERS: "0"
      ONNXKILN_TOKENS: ${ONNXKILN_TOKENS:?set it in deploy/.env}
    # Tokens travel in the clear, so only a proxy on this machine, which adds TLS, may connect.
    ports: ["127.0.0.1:8000:8000"]

  worker:
    <<: *onnxkiln
    command: [worker]
    environment:
      <<: *settings
      ONNXKILN_WORKERS: "1"
    deploy:
      replicas: 2

  database:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: onnxkiln
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP: the server that first fills the volume listens only on its socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=onnxkiln]
      interval: 2s
      retries: 30

  s3:
    image: &seaweedfs chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command:
      - server
      - -s3
      - -dir=/data
      # Its master, volumes and filer ask for no key, so only the S3 server leaves the container.
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
    environment:
      AWS_ACCESS_KEY_ID: onnxkiln
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?set it in deploy/.env}
      # Signs what its parts say to each other, as on the S3 server's gRPC port.
      WEED_JWT_FILER_SIGNING_KEY: ${S3_SECRET:?set it in deploy/.env}
    volumes: ["s3:/data"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 2s
      retries: 60

  bucket:
    image: *seaweedfs
    network_mode: service:s3
    entrypoint: [sh, -c]
    command:
      - >-
        echo s3.bucket.list | weed shell -master=127.0.0.1:9333 | grep -qw onnxkiln ||
        echo s3.bucket.create -name onnxkiln | weed shell -master=127.0.0.1:9333
    depends_on:
      s3: { condition: service_healthy }

volumes:
  database:
  s3:
