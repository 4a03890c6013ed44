module example.com/autocast-example

go 1.19
