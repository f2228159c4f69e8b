"""Tables, trees and matrices from files as people save them."""
