apiVersion: v1
kind: ConfigMap
metadata:
  name: blog-page
data:
  greeting: hello
  theme: light
