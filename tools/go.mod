module github.com/vkquant/vkquant/tools

go 1.26.0
