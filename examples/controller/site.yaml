apiVersion: shop.example.com/v1
kind: Site
metadata:
  name: bakery
spec:
  title: Fresh bread
