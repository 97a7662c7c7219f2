greeting: hello
theme: light
