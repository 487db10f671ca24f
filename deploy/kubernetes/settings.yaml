# Settings that the API and the workers share. docs/deploy.md creates the secrets.
apiVersion: v1
kind: ConfigMap
metadata:
  name: onnxkiln
data:
  ONNXKILN_STORAGE_URL: s3://onnxkiln
  ONNXKILN_S3_REGION: us-east-1
  # For a server other than AWS, add ONNXKILN_S3_ENDPOINT.
