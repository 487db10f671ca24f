# Settings that the API and the workers share. docs/deploy.md creates the two secrets.
apiVersion: v1
kind: ConfigMap
metadata:
  name: onnxkiln
data:
  ONNXKILN_STORAGE_URL: s3://onnxkiln
  ONNXKILN_S3_REGION: us-east-1
  # For a server other than AWS, add ONNXKILN_S3_ENDPOINT.
  # Below half of the workers' own limit, so that a large compile fails alone, with a diagnostic.
  ONNXKILN_MAX_MEMORY_BYTES: 7GiB
